import io.github.postern.postern.jms.PosternConnectionFactory;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;

/** Prints the body of each message of a queue. It has no code for failures. */
public class Listener {
  public static void main(String[] args) throws InterruptedException {
    JMSContext context = new PosternConnectionFactory(args[0]).createContext();
    context
        .createConsumer(context.createQueue(args[1]))
        .setMessageListener(
            message -> {
              try {
                System.out.println(message.getBody(String.class));
              } catch (JMSException e) {
                throw new IllegalStateException(e);
              }
            });
    System.out.println("listening");
    Thread.currentThread().join();
  }
}
