package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.ResourceAllocationException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;

/** The sends of a transacted session, which stay in this process until the commit. */
final class Transaction {
  private final Client client;
  private final Map<String, List<Json.Raw>> sends = new LinkedHashMap<>();
  private final String idPrefix = "ID:" + UUID.randomUUID() + "-";
  private long lastId;
  private int count;
  private long bytes;

  Transaction(Client client) {
    this.client = client;
  }

  static ResourceAllocationException tooLarge(String limit) {
    return new ResourceAllocationException(
        "a transaction can only " + limit + "; commit sooner", Problems.TOO_LARGE);
  }

  /** Adds a message's fields, and sets the headers of the original. */
  synchronized void add(
      PosternDestination destination,
      SendOptions options,
      Map<String, Object> fields,
      Message original)
      throws JMSException {
    String id = idPrefix + ++lastId;
    long now = System.currentTimeMillis();
    Outgoing message = Outgoing.deferred(destination, options, fields, id, now);
    if (count == Limits.BATCH) {
      throw tooLarge("send " + Limits.BATCH + " messages");
    }
    if (bytes + message.bytes() > Limits.REQUEST_BYTES) {
      throw tooLarge("send " + (Limits.REQUEST_BYTES >> 20) + " MiB");
    }
    message.stamp(original, id, now);
    sends.computeIfAbsent(message.path(), path -> new ArrayList<>()).add(message.json());
    count++;
    bytes += message.bytes();
  }

  /** Commits the sends together with these acks. It leaves the transaction empty in any case. */
  void commit(List<String> receipts) throws JMSException {
    Map<String, List<Json.Raw>> byDestination = takeSends();
    if (receipts.size() > Limits.BATCH) {
      throw tooLarge("receive " + Limits.BATCH + " messages");
    }
    if (byDestination.isEmpty() && receipts.size() == 1) {
      // A lone ack is atomic as it is, and so can share a request with other sessions'.
      if (!client.ack(receipts.get(0))) {
        throw Problems.of(Problems.LEASE_LOST, "the message had been handed out again or removed");
      }
    } else if (!byDestination.isEmpty() || !receipts.isEmpty()) {
      List<Map<String, ?>> send = new ArrayList<>();
      byDestination.forEach(
          (path, messages) -> send.add(Map.of("destination", path, "messages", messages)));
      client.callCreating(
          byDestination.keySet(),
          Request.post("transactions", Map.of("ack", receipts, "send", send)).once());
    }
  }

  void discard() {
    takeSends();
  }

  private synchronized Map<String, List<Json.Raw>> takeSends() {
    Map<String, List<Json.Raw>> taken = new LinkedHashMap<>(sends);
    sends.clear();
    count = 0;
    bytes = 0;
    return taken;
  }
}
