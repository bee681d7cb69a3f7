package io.github.postern.postern.jms;

import java.util.HashMap;
import java.util.Map;

/**
 * The feeds that a connection's automatically acknowledging listeners share, so that one receive
 * serves all that wait on the same source. The connection's lock guards it.
 */
final class SharedFeeds {
  private final PosternConnection connection;
  private final Map<Feed.Query, Feed> feeds = new HashMap<>();
  private final Map<Feed.Query, Integer> users = new HashMap<>();

  SharedFeeds(PosternConnection connection) {
    this.connection = connection;
  }

  Feed acquire(Feed.Query query) {
    users.merge(query, 1, Integer::sum);
    int prefetch = connection.client().options().prefetch();
    return feeds.computeIfAbsent(query, unused -> new Feed(connection, query, prefetch, null));
  }

  void release(Feed.Query query) {
    if (users.merge(query, -1, Integer::sum) == 0) {
      users.remove(query);
      feeds.remove(query);
    }
  }
}
