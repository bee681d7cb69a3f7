package io.github.postern.postern.jms;

import jakarta.jms.IllegalStateException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.QueueBrowser;
import java.util.Enumeration;
import java.util.Iterator;
import java.util.List;
import java.util.NoSuchElementException;

/** Shows a queue's ready messages a page at a time, and consumes none. */
final class PosternBrowser implements QueueBrowser {
  private static final int PAGE_SIZE = 200;

  private final PosternSession session;
  private final PosternDestination queue;
  private final String selector;
  private volatile boolean closed;

  private PosternBrowser(PosternSession session, PosternDestination queue, String selector) {
    this.session = session;
    this.queue = queue;
    this.selector = selector == null || selector.isBlank() ? null : selector;
  }

  /** Looks at the queue once, so that a bad selector or a missing queue is refused now. */
  static PosternBrowser open(PosternSession session, PosternDestination queue, String selector)
      throws JMSException {
    PosternBrowser browser = new PosternBrowser(session, queue, selector);
    browser.page(1, null);
    return browser;
  }

  private JsonObject page(int limit, String after) throws JMSException {
    checkOpen();
    String path = queue.path() + "/messages?typed=true&limit=" + limit;
    if (selector != null) {
      path += "&selector=" + Request.encode(selector);
    }
    if (after != null) {
      path += "&after=" + Request.encode(after);
    }
    return session.connection().client().callCreating(List.of(queue.path()), Request.get(path));
  }

  private void checkOpen() throws IllegalStateException {
    if (closed) {
      throw new IllegalStateException("the browser is closed");
    }
    session.checkOpen();
  }

  @Override
  public Enumeration<Message> getEnumeration() throws JMSException {
    return new Pages(page(PAGE_SIZE, null));
  }

  @Override
  public Queue getQueue() throws JMSException {
    checkOpen();
    return (Queue) queue;
  }

  @Override
  public String getMessageSelector() throws JMSException {
    checkOpen();
    return selector;
  }

  @Override
  public void close() {
    closed = true;
  }

  private final class Pages implements Enumeration<Message> {
    private Iterator<JsonObject> items;
    private String next;

    Pages(JsonObject first) {
      turnTo(first);
    }

    private void turnTo(JsonObject page) {
      items = page.objects("items").iterator();
      next = page.text("next");
    }

    @Override
    public boolean hasMoreElements() {
      while (!items.hasNext() && next != null) {
        turnTo(Unchecked.call(() -> page(PAGE_SIZE, next)));
      }
      return items.hasNext();
    }

    @Override
    public Message nextElement() {
      if (!hasMoreElements()) {
        throw new NoSuchElementException();
      }
      return session.connection().decoder().decode(items.next());
    }
  }
}
