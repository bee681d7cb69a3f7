package io.github.postern.postern.bench;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.BitSet;
import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/** Numbers a run's messages, bounds its backlog, and checks that each arrives once. */
final class Tally {
  private static final int BODY_BYTES = 256;

  /** Without a bound, fast producers would leave slow consumers minutes of work. */
  private static final int BACKLOG = 5_000;

  private static final Duration PATIENCE = Duration.ofSeconds(60);

  private final byte[] filler = new byte[BODY_BYTES];
  private final Semaphore room = new Semaphore(BACKLOG);
  private final AtomicInteger sent = new AtomicInteger();
  private final BitSet received = new BitSet();
  private volatile Throwable failure;

  Tally() {
    new Random(1).nextBytes(filler);
  }

  /** Waits until the backlog has room for more messages. */
  void reserve(int messages) throws InterruptedException {
    if (!room.tryAcquire(messages, PATIENCE.toSeconds(), TimeUnit.SECONDS)) {
      check();
      throw new IllegalStateException(sent.get() - receivedCount() + " messages never arrived");
    }
  }

  byte[] nextBody() {
    return ByteBuffer.wrap(filler.clone()).putInt(sent.getAndIncrement()).array();
  }

  synchronized void receive(byte[] body) {
    int number = ByteBuffer.wrap(body).getInt();
    if (body.length != BODY_BYTES || received.get(number)) {
      fail(new IllegalStateException("message " + number + " was doubled or damaged"));
    }
    received.set(number);
  }

  /** Says that a consumer is done with some messages. */
  void finish(int messages) {
    room.release(messages);
  }

  /** Waits for the consumers once the producers have stopped, and returns the count of messages. */
  int awaitAll() throws InterruptedException {
    reserve(BACKLOG);
    if (receivedCount() != sent.get()) {
      fail(new IllegalStateException(receivedCount() + " of " + sent + " messages arrived"));
    }
    return sent.get();
  }

  void fail(Throwable cause) {
    failure = cause;
  }

  void check() {
    if (failure != null) {
      throw new IllegalStateException("the run failed", failure);
    }
  }

  private synchronized int receivedCount() {
    return received.cardinality();
  }
}
