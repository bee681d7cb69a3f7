import java.io.File;
import java.nio.file.Files;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import okhttp3.Response;
import org.openapitools.client.ApiClient;
import org.openapitools.client.api.*;
import org.openapitools.client.model.*;

/** Moves messages through a gateway with the client that openapi-generator makes for Java. */
public class Client {
  private static final String QUEUE = "java";

  public static void main(String[] arguments) throws Exception {
    ApiClient client = new ApiClient().setBasePath(arguments[0]);
    QueuesApi queues = new QueuesApi(client);
    SendingApi sending = new SendingApi(client);
    ConsumingApi consuming = new ConsumingApi(client);

    queues.putQueue(QUEUE, new QueueSettings());
    OutgoingMessage order = new OutgoingMessage().body(Map.of("item", "pizza")).putPropertiesItem("region", new PropertyValue("eu"));
    sending.sendToQueue(QUEUE, new SendRequest().addMessagesItem(order), null, null);
    File raw = File.createTempFile("raw", ".bin");
    raw.deleteOnExit();
    Files.write(raw.toPath(), new byte[] {0, -1});
    sending.sendRawToQueue(QUEUE, 1L, null, null, null, null, null, null, null, null, null, null, null, null, null, null, raw);

    Message first = consuming.receiveFromQueue(QUEUE, new ReceiveRequest().waitMs(10_000L)).getMessages().get(0);
    expect(first.getBody(), Map.of("item", "pizza"));
    expect(first.getProperties().get("region").getString(), "eu");

    Message second = streamOne(consuming);
    expect(List.of(second.getBodyType(), second.getBody()), List.of(BodyType.BodyTypeBytes, "AP8="));

    AckRequest ack = new AckRequest().receipts(List.of(first.getReceipt(), second.getReceipt()));
    expect(new SettlingApi(client).ack(ack, null).getSettled(), 2L);
    expect(queues.getQueue(QUEUE).getCounts().getLeased(), 0L);

    // The generator's empty lists must not stand for a choice.
    MendingApi repair = new MendingApi(client);
    sending.sendToQueue(QUEUE, new SendRequest().addMessagesItem(order), null, null);
    String receipt = consuming.receiveFromQueue(QUEUE, new ReceiveRequest()).getMessages().get(0).getReceipt();
    new SettlingApi(client).nack(new NackRequest().addReceiptsItem(receipt).deadLetter(true), null);
    expect(repair.redriveQueue(QUEUE, new RedriveRequest()).getCount(), 1L);
    expect(repair.purgeQueue(QUEUE, new PurgeRequest().all(true)).getCount(), 1L);
    expect(List.of(new QueueSettings().toJson(), new PushSettings().toJson()), List.of("{}", "{}"));
    client.getHttpClient().connectionPool().evictAll();
  }

  /** The generator has no reader for event streams, so this reads the lines of its call. */
  private static Message streamOne(ConsumingApi consuming) throws Exception {
    try (Response response = consuming.streamQueueCall(QUEUE, null, null, null, null, null, null, null, null, null, null, null, null).execute()) {
      while (true) {
        String line = response.body().source().readUtf8LineStrict();
        if (line.startsWith("data: ") && EventData.fromJson(line.substring("data: ".length())).getActualInstance() instanceof Message message) {
          return message;
        }
      }
    }
  }

  private static void expect(Object got, Object wanted) {
    if (!Objects.equals(got, wanted)) {
      throw new AssertionError("got " + got + ", wanted " + wanted);
    }
  }
}
