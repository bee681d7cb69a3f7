package io.github.postern.postern.jms;

import jakarta.jms.IllegalStateException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.Queue;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;

/** Finds or creates the source that a consumer reads, and attaches the connection to it. */
final class Sources {
  private final PosternConnection connection;
  private final Client client;

  /** Stands for this connection in {@link Fields#PUBLISHER}, if it has no client ID. */
  private final String anonymousPublisher = UUID.randomUUID().toString();

  private volatile boolean hasNoLocal;

  Sources(PosternConnection connection) {
    this.connection = connection;
    client = connection.client();
  }

  /** The selector must have been checked. A queue takes no notice of the subscription. */
  Feed.Query attach(PosternDestination destination, String selector, Subscription subscription)
      throws JMSException {
    connection.temporaries().checkConsumable(destination);
    if (destination instanceof Queue) {
      String queue = destination.path();
      Request request = Request.put(connection.attachments().pathAt(queue), Map.of());
      connection
          .attachments()
          .attach(queue, false, () -> client.callCreating(List.of(queue), request));
      return new Feed.Query(queue, selector);
    }
    if (subscription.isSole() && connection.clientId() == null) {
      throw new IllegalStateException("an unshared durable subscription needs a client ID");
    }
    String filter =
        subscription.noLocal() ? withoutLocal(selector) : Objects.requireNonNullElse(selector, "");
    String source =
        destination.path()
            + "/subscriptions/"
            + subscription.nameInTopic(connection.clientId(), filter);
    connection
        .attachments()
        .attach(
            source,
            subscription.isSole(),
            () -> {
              if (subscription.name() == null || !join(source, subscription)) {
                create(destination.path(), source, filter, subscription);
              }
            });
    return new Feed.Query(source, null);
  }

  /** Returns false if there is no such subscription. Joining one needs no scope to manage it. */
  private boolean join(String source, Subscription subscription) throws JMSException {
    try {
      client.call(
          Request.put(
              connection.attachments().pathAt(source), Map.of("sole", subscription.isSole())));
      return true;
    } catch (JMSException e) {
      // A key that may consume only from the topic is refused before the subscription is looked
      // for.
      if (Problems.is(e, Problems.NOT_FOUND)
          || (Problems.is(e, Problems.FORBIDDEN) && !subscription.durable())) {
        return false;
      }
      throw e;
    }
  }

  /** Replaces one of the same name that has another topic or selector, unless that is in use. */
  private void create(String topic, String source, String selector, Subscription subscription)
      throws JMSException {
    JsonObject existing = subscription.durable() ? find(subscription) : null;
    if (existing != null && !subscription.isSameKindAs(existing.text("path"))) {
      throw Problems.of(
          Problems.IN_USE,
          "there is %s durable subscription named %s; unsubscribe it, or use another name"
              .formatted(subscription.shared() ? "an unshared" : "a shared", subscription.name()));
    }
    Map<String, Object> body = new HashMap<>();
    body.put("connection", connection.id());
    body.put("selector", selector);
    body.put("sole", subscription.isSole());
    body.put("auto_delete", !subscription.durable());
    if (subscription.name() != null) {
      body.put("alias", subscription.alias(connection.clientId()));
    }
    String query = subscription.name() == null ? "" : "?replace=true";
    client.callCreating(List.of(topic), Request.put(source + query, body));
  }

  void unsubscribe(String name) throws JMSException {
    JsonObject existing = find(Subscription.durable(name, false));
    if (existing == null) {
      throw new InvalidDestinationException(
          "there is no durable subscription named " + name, Problems.NOT_FOUND);
    }
    connection.attachments().detachUnused();
    client.delete(existing.text("path") + "?if_unused=true");
  }

  private JsonObject find(Subscription subscription) throws JMSException {
    String alias = Request.encode(subscription.alias(connection.clientId()));
    List<JsonObject> found =
        client.call(Request.get("subscriptions?alias=" + alias)).objects("items");
    return found.isEmpty() ? null : found.get(0);
  }

  private String withoutLocal(String selector) {
    hasNoLocal = true;
    String others =
        "(%1$s IS NULL OR %1$s <> '%2$s')"
            .formatted(Fields.PUBLISHER, publisher().replace("'", "''"));
    return selector == null ? others : "(" + selector + ") AND " + others;
  }

  /**
   * Returns what a message to a topic must carry for {@code noLocal}, or null if no subscription
   * can need it. A deferred message may meet one that is made before its commit.
   */
  String publisherOf(boolean deferred) {
    return hasNoLocal || deferred || connection.clientId() != null ? publisher() : null;
  }

  private String publisher() {
    return Objects.requireNonNullElse(connection.clientId(), anonymousPublisher);
  }
}
