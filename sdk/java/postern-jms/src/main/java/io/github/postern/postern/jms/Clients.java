package io.github.postern.postern.jms;

import java.util.HashMap;
import java.util.Map;

/** The clients that a factory's open connections use. */
final class Clients {
  private final Map<Options, Client> clients = new HashMap<>();
  private final Map<Options, Integer> users = new HashMap<>();

  synchronized Client acquire(Options options) {
    users.merge(options, 1, Integer::sum);
    return clients.computeIfAbsent(options, Client::new);
  }

  synchronized void release(Client client) {
    if (users.merge(client.options(), -1, Integer::sum) == 0) {
      users.remove(client.options());
      clients.remove(client.options()).close();
    }
  }
}
