package io.github.postern.postern.jms;

import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashSet;
import java.util.Set;

/** The sockets to one gateway. */
final class SocketPool {
  /** Less than gateways and common load balancers keep an idle socket open. */
  private static final Duration MAX_IDLE_TIME = Duration.ofSeconds(30);

  private final URI gateway;
  private final Deque<HttpSocket> idle = new ArrayDeque<>();
  private final Set<HttpSocket> busy = new HashSet<>();
  private boolean closed;

  SocketPool(URI gateway) {
    this.gateway = gateway;
  }

  URI gateway() {
    return gateway;
  }

  HttpSocket take(int timeoutMs) throws IOException {
    synchronized (this) {
      while (!idle.isEmpty() && idle.peekFirst().idleTime().compareTo(MAX_IDLE_TIME) > 0) {
        idle.removeFirst().close();
      }
      if (!idle.isEmpty()) {
        busy.add(idle.peekLast());
        return idle.removeLast();
      }
    }
    HttpSocket socket = new HttpSocket(gateway, timeoutMs);
    synchronized (this) {
      busy.add(socket);
    }
    return socket;
  }

  synchronized void giveBack(HttpSocket socket) {
    busy.remove(socket);
    if (socket.isReusable() && !closed) {
      idle.addLast(socket);
    } else {
      socket.close();
    }
  }

  /** When one socket has broken, the others have probably broken too. */
  synchronized void closeIdle() {
    idle.forEach(HttpSocket::close);
    idle.clear();
  }

  /** Fails the requests that are under way, so that their callers try another gateway. */
  synchronized void abandon() {
    busy.forEach(HttpSocket::close);
  }

  /** Requests can still be made, but no socket is kept. */
  synchronized void close() {
    closed = true;
    closeIdle();
  }
}
