package io.github.postern.postern.jms;

import java.util.concurrent.Executor;
import java.util.concurrent.Executors;

/** The provider's threads. */
final class Threads {
  /** Makes requests for all connections. It runs no listener, and never keeps the JVM alive. */
  static final Executor POOL = Executors.newCachedThreadPool(Threads::daemon);

  private Threads() {}

  private static Thread daemon(Runnable work) {
    Thread thread = new Thread(work, "postern-io");
    thread.setDaemon(true);
    return thread;
  }

  /** Starts a thread for the application's listeners, which keeps the JVM alive. */
  static Thread startListener(Runnable work) {
    Thread thread = new Thread(work, "postern-listener");
    thread.setDaemon(false);
    thread.start();
    return thread;
  }
}
