package io.github.postern.postern.jms;

import jakarta.jms.MessageListener;
import java.util.concurrent.locks.Condition;

/** A consumer's place at its source's {@link Feed}. The connection's lock guards it. */
final class Inbox {
  final Feed.Query query;
  private final Feed ownFeed;
  private final Condition changed;
  private Feed feed;

  volatile MessageListener listener;
  volatile boolean closed;

  /** The listener's wait. Once it has failed, the listener gets nothing more. */
  Feed.Wait listening;

  Inbox(Feed.Query query, Feed ownFeed, Condition changed) {
    this.query = query;
    this.ownFeed = ownFeed;
    this.changed = changed;
    feed = ownFeed;
  }

  Feed feed() {
    return feed;
  }

  void wake() {
    changed.signalAll();
  }

  /** The inbox must have left the feed that it has. */
  void share(SharedFeeds feeds, boolean shares) {
    if (shares && feed == ownFeed) {
      feed = feeds.acquire(query);
    } else if (!shares && feed != ownFeed) {
      feeds.release(query);
      feed = ownFeed;
    }
  }
}
