package io.github.postern.postern.jms;

import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;

/**
 * The API's calls that need no connection. A factory's connections share one client if their
 * options are equal, and so share its sockets and its requests.
 */
final class Client {
  private static final String ACK = "ack";
  private static final int RECEIPT_BYTES = 64;

  private final Options options;
  private final Gateways gateways;
  private final Merger<Outgoing, JsonObject> sends = new Merger<>(this::sendAll, Outgoing::bytes);
  private final Merger<String, Boolean> acks =
      new Merger<>((path, receipts) -> ackAll(receipts), receipt -> RECEIPT_BYTES);

  Client(Options options) {
    this.options = options;
    gateways = new Gateways(options);
  }

  Options options() {
    return options;
  }

  JsonObject call(Request request) throws JMSException {
    return gateways.call(request);
  }

  /** Like {@link #call}, but first creates the destinations if the request finds one missing. */
  JsonObject callCreating(Collection<String> destinations, Request request) throws JMSException {
    try {
      return call(request);
    } catch (InvalidDestinationException missing) {
      boolean created = false;
      for (String destination : destinations) {
        created |= create(destination);
      }
      if (!created) {
        throw missing;
      }
      return call(request);
    }
  }

  /** Returns false if the options or the key forbid it. A temporary destination stays gone. */
  private boolean create(String destination) throws JMSException {
    if (!options.autoCreate() || Names.isTemporary(destination)) {
      return false;
    }
    try {
      call(Request.put(destination, Map.of()));
      return true;
    } catch (JMSSecurityException e) {
      return false;
    }
  }

  /** Returns the API's answer for this message. */
  JsonObject send(Outgoing message) throws JMSException {
    return sends.call(message.path(), message);
  }

  CompletableFuture<JsonObject> sendAsync(Outgoing message) {
    return sends.submit(message.path(), message);
  }

  private List<JsonObject> sendAll(String destination, List<Outgoing> messages)
      throws JMSException {
    Map<String, ?> body = Map.of("messages", messages.stream().map(Outgoing::json).toList());
    return callCreating(List.of(destination), Request.post(destination + "/send", body).once())
        .objects("messages");
  }

  /** Returns false if the lease was lost, so that the message may go to someone else. */
  boolean ack(String receipt) throws JMSException {
    return acks.call(ACK, receipt);
  }

  CompletableFuture<Boolean> ackAsync(String receipt) {
    return acks.submit(ACK, receipt);
  }

  /** Acks up to {@link Limits#BATCH} receipts in a request of their own, like {@link #ack}. */
  List<Boolean> ackAll(List<String> receipts) throws JMSException {
    Set<String> lost =
        lost(call(Request.post(ACK, Map.of("receipts", receipts))).objects("failed"));
    return receipts.stream().map(receipt -> !lost.contains(receipt)).toList();
  }

  /** Leaves out the receipts that are {@code gone}, which is what a repeated ack is told. */
  static Set<String> lost(List<JsonObject> failures) {
    return failures.stream()
        .filter(failure -> Problems.LEASE_LOST.equals(failure.text("code")))
        .map(failure -> failure.text("receipt"))
        .collect(Collectors.toSet());
  }

  /** Hands back messages that the application has seen, which counts a delivery. */
  void nack(List<String> receipts, String reason) throws JMSException {
    for (List<String> batch : Limits.batches(receipts)) {
      Map<String, Object> body = new HashMap<>(Map.of("receipts", batch, "reason", reason));
      if (!options.redeliveryBackoff()) {
        body.put("delay_ms", 0);
      }
      call(Request.post("nack", body));
    }
  }

  /** Hands back messages that the application has not seen. */
  void release(List<String> receipts) throws JMSException {
    for (List<String> batch : Limits.batches(receipts)) {
      call(Request.post("nack", Map.of("receipts", batch, "release", true)));
    }
  }

  /** Succeeds also if the thing has gone, as a repeat would find. */
  void delete(String path) throws JMSException {
    try {
      call(Request.delete(path));
    } catch (JMSException e) {
      if (!Problems.is(e, Problems.NOT_FOUND)) {
        throw e;
      }
    }
  }

  /** Returns the selector, or null if it is blank and so lets everything pass. */
  String checkSelector(String selector) throws JMSException {
    if (selector == null || selector.isBlank()) {
      return null;
    }
    call(Request.post("selectors/check", Map.of("selector", selector)));
    return selector;
  }

  void close() {
    gateways.close();
  }
}
