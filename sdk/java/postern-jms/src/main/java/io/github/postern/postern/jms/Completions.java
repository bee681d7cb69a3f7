package io.github.postern.postern.jms;

import jakarta.jms.CompletionListener;
import jakarta.jms.IllegalStateException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;

/** Calls a session's {@code CompletionListener}s, one at a time and in the order of the sends. */
final class Completions {
  /** Beyond this many unconfirmed bytes a sender waits, so that it cannot fill the heap. */
  private static final int WINDOW_BYTES = 32 << 20;

  /** About what a message takes in memory beyond its JSON. */
  private static final int OVERHEAD_BYTES = 1 << 10;

  private record Pending(
      Unchecked.Action outcome, Message message, CompletionListener listener, int bytes) {}

  private final Lock lock = new ReentrantLock();
  private final Condition changed = lock.newCondition();
  private final Deque<Pending> pending = new ArrayDeque<>();
  private long pendingBytes;
  private volatile Thread thread;

  /** The outcome waits for the send, and throws if it has failed. */
  void add(Unchecked.Action outcome, Message message, CompletionListener listener, int bytes) {
    lock.lock();
    try {
      pending.add(new Pending(outcome, message, listener, bytes + OVERHEAD_BYTES));
      pendingBytes += bytes + OVERHEAD_BYTES;
      if (thread == null) {
        thread = Threads.startListener(this::run);
      }
      changed.signalAll();
      while (pendingBytes > WINDOW_BYTES && !isInListener()) {
        changed.awaitUninterruptibly();
      }
    } finally {
      lock.unlock();
    }
  }

  boolean isInListener() {
    return thread == Thread.currentThread();
  }

  /** Waits until every send has been answered, and its listener has returned. */
  void awaitAll() throws IllegalStateException {
    checkNotInListener();
    lock.lock();
    try {
      while (!pending.isEmpty()) {
        changed.awaitUninterruptibly();
      }
    } finally {
      lock.unlock();
    }
  }

  void checkNotInListener() throws IllegalStateException {
    if (isInListener()) {
      throw new IllegalStateException(
          "a CompletionListener cannot commit, roll back or close its own session, or close its producer or connection");
    }
  }

  private void run() {
    for (Pending send = next(null); send != null; send = next(send)) {
      try {
        complete(send);
      } catch (Throwable e) {
        Log.warn("a CompletionListener failed", e);
      }
      Thread.interrupted(); // An interrupt was for that listener, and must not fail the next.
    }
  }

  private static void complete(Pending send) {
    try {
      send.outcome().run();
    } catch (JMSException | RuntimeException e) {
      send.listener().onException(send.message(), e);
      return;
    }
    send.listener().onCompletion(send.message());
  }

  /** Returns null, which ends the thread, after a second without a send. */
  private Pending next(Pending done) {
    lock.lock();
    try {
      if (done != null) {
        pendingBytes -= pending.remove().bytes();
        changed.signalAll();
      }
      Deadline idle = Deadline.after(Duration.ofSeconds(1));
      try {
        while (pending.isEmpty() && !idle.hasPassed()) {
          long unused = changed.awaitNanos(idle.nanosLeft());
        }
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
      }
      if (pending.isEmpty()) {
        thread = null;
      }
      return pending.peek();
    } finally {
      lock.unlock();
    }
  }
}
