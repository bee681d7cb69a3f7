package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.ToIntFunction;

/**
 * Merges concurrent calls for the same path into one request, in the order that they came.
 *
 * <p>A path has one request under way, and what comes meanwhile makes up the next. There is no
 * timer, so a lone call is not delayed. If a request is refused, each half is tried in turn, so a
 * bad item fails alone.
 */
final class Merger<T, R> {
  /** Makes one request, and returns a result for each item. */
  interface Call<T, R> {
    List<R> call(String path, List<T> items) throws JMSException;
  }

  private record Entry<T, R>(T item, CompletableFuture<R> result) {}

  /** Merging stops here, so that a large item does not hold up small ones for long. */
  private static final int MERGED_BYTES = 1 << 20;

  /** Bounds the work of yielding on an idle machine. */
  private static final int MAX_YIELDS = 100;

  /** Bounds the delay of yielding on a busy one. */
  private static final Duration LONGEST_YIELDING = Duration.ofMillis(2);

  private final Call<T, R> call;
  private final ToIntFunction<T> bytes;

  /** Has a path for as long as some thread is working through its queue. */
  private final Map<String, Deque<Entry<T, R>>> queues = new HashMap<>();

  Merger(Call<T, R> call, ToIntFunction<T> bytes) {
    this.call = call;
    this.bytes = bytes;
  }

  /** Waits for the result. On an idle path the request is made on this thread. */
  R call(String path, T item) throws JMSException {
    Entry<T, R> entry = new Entry<>(item, new CompletableFuture<>());
    if (enqueue(path, entry)) {
      request(path, next(path));
      List<Entry<T, R>> rest = next(path);
      if (!rest.isEmpty()) {
        Threads.POOL.execute(() -> drain(path, rest));
      }
    }
    return Problems.await(entry.result());
  }

  CompletableFuture<R> submit(String path, T item) {
    Entry<T, R> entry = new Entry<>(item, new CompletableFuture<>());
    if (enqueue(path, entry)) {
      Threads.POOL.execute(() -> drain(path, next(path)));
    }
    return entry.result();
  }

  /** Returns true if the path was idle, in which case the caller must see to its queue. */
  private synchronized boolean enqueue(String path, Entry<T, R> entry) {
    boolean idle = !queues.containsKey(path);
    queues.computeIfAbsent(path, unused -> new ArrayDeque<>()).add(entry);
    return idle;
  }

  /** Returns the next request's entries. If there are none, the path has become idle. */
  private synchronized List<Entry<T, R>> next(String path) {
    Deque<Entry<T, R>> queue = queues.get(path);
    List<Entry<T, R>> batch = new ArrayList<>();
    long size = 0;
    while (!queue.isEmpty() && batch.size() < Limits.BATCH) {
      size += bytes.applyAsInt(queue.peek().item());
      if (size > MERGED_BYTES && !batch.isEmpty()) {
        break;
      }
      batch.add(queue.remove());
    }
    if (batch.isEmpty()) {
      queues.remove(path);
    }
    return batch;
  }

  private void drain(String path, List<Entry<T, R>> first) {
    for (List<Entry<T, R>> batch = first; !batch.isEmpty(); batch = next(path)) {
      letCallersReturn(path, request(path, batch));
    }
  }

  /**
   * Yields to the callers that have just been answered, who often call again at once. Otherwise
   * busy callers split into two halves that take turns, which doubles the requests.
   */
  @SuppressWarnings("ThreadPriorityCheck") // Only the size of a request depends on the scheduler.
  private void letCallersReturn(String path, int callers) {
    if (callers <= 1) {
      return;
    }
    int expected = Math.min(callers, Limits.BATCH);
    Deadline giveUp = Deadline.after(LONGEST_YIELDING);
    for (int i = 0; i < MAX_YIELDS && queued(path) < expected && !giveUp.hasPassed(); i++) {
      Thread.yield();
    }
  }

  private synchronized int queued(String path) {
    return queues.get(path).size();
  }

  /** Returns how many callers the path had when the answer came, or 0 after a failure. */
  private int request(String path, List<Entry<T, R>> batch) {
    try {
      List<R> results = call.call(path, batch.stream().map(Entry::item).toList());
      int callers = batch.size() + queued(path);
      for (int i = 0; i < batch.size(); i++) {
        batch.get(i).result().complete(results.get(i));
      }
      return callers;
    } catch (JMSException e) {
      if (batch.size() == 1 || Problems.isOutage(e)) {
        fail(batch, e);
      } else {
        request(path, batch.subList(0, batch.size() / 2));
        request(path, batch.subList(batch.size() / 2, batch.size()));
      }
    } catch (RuntimeException | Error e) {
      fail(batch, e);
    }
    return 0;
  }

  private void fail(List<Entry<T, R>> batch, Throwable failure) {
    batch.forEach(entry -> entry.result().completeExceptionally(failure));
  }
}
