package io.github.postern.postern.jms;

import jakarta.jms.ConnectionConsumer;
import jakarta.jms.IllegalStateException;
import jakarta.jms.JMSException;
import jakarta.jms.ServerSession;
import jakarta.jms.ServerSessionPool;
import jakarta.jms.Session;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** Loads a source's messages into the sessions of an application server's pool. */
final class PosternConnectionConsumer implements ConnectionConsumer {
  private static final Duration PAUSE_AFTER_FAILURE = Duration.ofSeconds(1);

  private final PosternConnection connection;
  private final ServerSessionPool pool;
  private final int maxMessages;
  private final Ledger ledger;
  private final Gate gate;
  private final Inbox inbox;

  PosternConnectionConsumer(
      PosternConnection connection, Feed.Query query, ServerSessionPool pool, int maxMessages) {
    this.connection = connection;
    this.pool = pool;
    this.maxMessages = Math.min(maxMessages, Limits.BATCH);
    // Messages only pass through this ledger, on their way to a session's own.
    ledger = new Ledger(Session.AUTO_ACKNOWLEDGE, connection.leases());
    gate = new Gate(connection, ledger);
    int prefetch = connection.client().options().prefetch();
    inbox = gate.open(query, maxMessages > 1 ? Math.max(prefetch, this.maxMessages) : prefetch);
  }

  Gate gate() {
    return gate;
  }

  void start() {
    Threads.startListener(this::run);
  }

  private void run() {
    try {
      for (List<Delivery> batch = next(); !batch.isEmpty(); batch = next()) {
        if (!load(batch)) {
          Thread.sleep(PAUSE_AFTER_FAILURE.toMillis());
        }
      }
    } catch (JMSException e) {
      if (!connection.isLost()) {
        connection.report(e);
      }
    } catch (InterruptedException e) {
      connection.report(Problems.interrupted(e));
    }
  }

  /** Waits for one message, and adds those that came with it. Returns none after a close. */
  private List<Delivery> next() throws JMSException {
    Gate.Turn turn = gate.receive(inbox, Deadline.never());
    if (turn == null) {
      return List.of();
    }
    List<Delivery> batch = new ArrayList<>(ledger.takeAll());
    connection.lock().lock();
    try {
      while (batch.size() < maxMessages) {
        Delivery more = inbox.feed().takeReady();
        if (more == null) {
          break;
        }
        batch.add(more);
      }
      gate.finish(turn);
    } finally {
      connection.lock().unlock();
    }
    return batch;
  }

  /** Waits for a free session. Returns false if the pool failed. */
  private boolean load(List<Delivery> batch) {
    PosternSession session = null;
    try {
      ServerSession serverSession = pool.getServerSession();
      if (!(serverSession.getSession() instanceof PosternSession own)
          || own.connection() != connection) {
        throw new IllegalStateException(
            "a ServerSession must give a session of the ConnectionConsumer's own connection");
      }
      session = own;
      if (inbox.closed) {
        handBack(batch);
      } else {
        session.load(batch);
      }
      serverSession.start(); // Even with no message, since that returns it to the pool.
      return true;
    } catch (Exception e) {
      handBack(session == null ? batch : session.unload());
      if (!inbox.closed) {
        connection.report(
            Problems.causedBy(e, new JMSException("the ServerSessionPool failed: " + e)));
      }
      return false;
    }
  }

  private void handBack(List<Delivery> unread) {
    connection.leases().release(unread);
    connection.attachments().detachUnused();
  }

  @Override
  public ServerSessionPool getServerSessionPool() throws JMSException {
    if (inbox.closed) {
      throw new IllegalStateException("the ConnectionConsumer is closed");
    }
    return pool;
  }

  @Override
  public void close() {
    if (gate.close(inbox)) {
      connection.forget(this);
      connection.attachments().release(inbox.query.source());
      connection.attachments().detachUnused();
    }
  }
}
