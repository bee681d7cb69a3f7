package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import jakarta.jms.MessageListener;
import jakarta.jms.Session;
import java.util.List;
import java.util.concurrent.locks.Lock;

/** Hands a session's messages to the application, and acknowledges them if its mode says so. */
final class Dispatcher {
  private final PosternSession session;
  private final PosternConnection connection;
  private final int mode;
  private final Ledger ledger;
  private final Gate gate;
  private final Lock lock;

  /** Guarded by the connection's lock. */
  private boolean hasListenerThread;

  /** Makes of a message what a receive returns, or refuses it. */
  interface Reader<T> {
    T read(PosternMessage message) throws JMSException;
  }

  Dispatcher(
      PosternSession session, PosternConnection connection, int mode, Ledger ledger, Gate gate) {
    this.session = session;
    this.connection = connection;
    this.mode = mode;
    this.ledger = ledger;
    this.gate = gate;
    lock = connection.lock();
  }

  /** Returns null if no message came. */
  <T> T receive(Inbox inbox, Deadline deadline, Reader<T> reader) throws JMSException {
    if (mode == Session.SESSION_TRANSACTED && ledger.size() >= Limits.BATCH) {
      throw Transaction.tooLarge("receive " + Limits.BATCH + " messages");
    }
    while (true) {
      Gate.Turn turn = gate.receive(inbox, deadline);
      if (turn == null) {
        return null;
      }
      try {
        T result = read(turn.delivery(), reader);
        if (ackReceived(turn.delivery())) {
          return result;
        }
      } finally {
        gate.finish(turn);
      }
    }
  }

  /** In the automatic modes, a refused message goes back as if it had not been received. */
  private <T> T read(Delivery delivery, Reader<T> reader) throws JMSException {
    delivery.message.deliverIn(session);
    try {
      return reader.read(delivery.message);
    } catch (JMSException e) {
      if (ledger.acksEach() && ledger.remove(delivery)) {
        gate.whilePaused(() -> connection.leases().release(List.of(delivery)));
      }
      throw e;
    }
  }

  /** Returns false if the message has meanwhile gone to someone else. */
  private boolean ackReceived(Delivery delivery) {
    if (!ledger.acksEach()) {
      return true;
    }
    if (!ledger.remove(delivery)) {
      return false;
    }
    // The next of a group cannot be had before this ack, and receiveNoWait should find it.
    if (mode == Session.AUTO_ACKNOWLEDGE || delivery.group != null) {
      return connection.leases().ack(delivery);
    }
    ledger.ackBegun(delivery);
    connection.leases().ackAsync(delivery);
    return true;
  }

  void setListener(Inbox inbox, MessageListener listener) {
    lock.lock();
    try {
      gate.setListener(inbox, listener);
      if (listener != null && !hasListenerThread) {
        hasListenerThread = true;
        Threads.startListener(this::runListeners);
      }
    } finally {
      lock.unlock();
    }
  }

  private void runListeners() {
    for (Gate.Turn turn = next(null); turn != null; turn = next(turn)) {
      if (mode == Session.AUTO_ACKNOWLEDGE) {
        ledger.awaitAcks(); // So that a crash repeats only the last message.
      }
      callListener(turn);
      Thread.interrupted(); // An interrupt was for that message, and must not fail the next.
      if (turn.inbox().closed) {
        ackNow(turn.delivery());
      }
    }
  }

  /** Acks and asks for more under one hold of the lock, so that one request can do both. */
  private Gate.Turn next(Gate.Turn last) {
    lock.lock();
    try {
      if (last != null) {
        if (ledger.acksEach() && ledger.remove(last.delivery())) {
          ledger.ackBegun(last.delivery());
          last.delivery().feed.ack(last.delivery());
        }
        gate.finish(last);
      }
      Gate.Turn turn = gate.awaitForListener();
      hasListenerThread = turn != null;
      return turn;
    } finally {
      lock.unlock();
    }
  }

  /** Delivers on the calling thread. Returns false if the session can take no message now. */
  boolean deliver(Delivery delivery, MessageListener listener) {
    Gate.Turn turn = gate.admit(delivery, listener);
    if (turn == null) {
      return false;
    }
    try {
      callListener(turn);
      ackNow(delivery);
      return true;
    } finally {
      gate.finish(turn);
    }
  }

  private void ackNow(Delivery delivery) {
    if (ledger.acksEach() && ledger.remove(delivery)) {
      connection.leases().ack(delivery);
    }
    connection.attachments().detachUnused();
  }

  private void callListener(Gate.Turn turn) {
    Delivery delivery = turn.delivery();
    delivery.message.deliverIn(session);
    try {
      turn.listener().onMessage(delivery.message);
    } catch (Throwable e) { // Other languages of the JVM throw checked exceptions freely.
      Log.warn("a listener failed on " + delivery.message, e);
      if (ledger.acksEach()) {
        redeliver(e);
      }
    }
  }

  private void redeliver(Throwable failure) {
    try {
      session.handBack(failure.toString());
    } catch (JMSException e) {
      Log.warn("cannot hand back a message, which will come again when its lease ends", e);
    }
  }
}
