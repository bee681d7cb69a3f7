package io.github.postern.postern.jms;

import jakarta.jms.IllegalStateException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.InvalidSelectorException;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import jakarta.jms.ResourceAllocationException;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.stream.Stream;

/**
 * Turns the API's problems into JMS exceptions. An exception's error code is the problem's {@code
 * code}.
 */
final class Problems {
  static final String CONFLICT = "conflict";
  static final String CONNECTION_LOST = "connection_lost";
  static final String FORBIDDEN = "forbidden";
  static final String IN_USE = "in_use";
  static final String INTERNAL = "internal";
  static final String INVALID = "invalid";
  static final String LEASE_LOST = "lease_lost";
  static final String NOT_FOUND = "not_found";
  static final String OUTCOME_UNKNOWN = "outcome_unknown";
  static final String QUOTA_EXCEEDED = "quota_exceeded";
  static final String TOO_LARGE = "too_large";
  static final String UNAUTHENTICATED = "unauthenticated";
  static final String UNAVAILABLE = "unavailable";

  private Problems() {}

  static JMSException of(String code, String detail) {
    return switch (code) {
      case UNAUTHENTICATED, FORBIDDEN -> new JMSSecurityException(detail, code);
      case NOT_FOUND -> new InvalidDestinationException(detail, code);
      case "invalid_selector" -> new InvalidSelectorException(detail, code);
      case QUOTA_EXCEEDED, TOO_LARGE -> new ResourceAllocationException(detail, code);
      case CONNECTION_LOST -> new IllegalStateException(detail, code);
      default -> new JMSException(detail, code);
    };
  }

  static boolean is(JMSException e, String code) {
    return code.equals(e.getErrorCode());
  }

  /** Says whether the request may have taken effect although it failed. */
  static boolean isUncertain(JMSException e) {
    return is(e, OUTCOME_UNKNOWN) || is(e, INTERNAL);
  }

  /**
   * Says whether a gateway or a proxy may have refused a repeat without regard to earlier tries.
   */
  static boolean isTurnedAway(JMSException e) {
    return Stream.of(
            UNAUTHENTICATED,
            FORBIDDEN,
            QUOTA_EXCEEDED,
            INTERNAL,
            "http_401",
            "http_403",
            "http_429")
        .anyMatch(code -> is(e, code));
  }

  /** Says whether the fault lay with the gateways or the database, and not with the request. */
  static boolean isOutage(JMSException e) {
    return isUncertain(e) || is(e, UNAVAILABLE);
  }

  /** Sets the cause both in JMS's way and in Java's. */
  static <E extends JMSException> E causedBy(Exception cause, E e) {
    e.setLinkedException(cause);
    e.initCause(cause);
    return e;
  }

  /** Returns an equal exception, so that each of several callers can be given its own. */
  static JMSException copy(JMSException e) {
    return causedBy(e, of(Objects.requireNonNullElse(e.getErrorCode(), INTERNAL), e.getMessage()));
  }

  /** Restores the thread's interrupt flag. */
  static JMSException interrupted(InterruptedException e) {
    Thread.currentThread().interrupt();
    return causedBy(e, new JMSException("the thread was interrupted"));
  }

  /**
   * Waits for work on another thread. An interrupt would leave its outcome open, so it waits on.
   */
  static <T> T await(CompletableFuture<T> work) throws JMSException {
    try {
      return work.join();
    } catch (CompletionException e) {
      if (e.getCause() instanceof JMSException cause) {
        throw copy(cause);
      }
      throw causedBy(e, of(INTERNAL, "the provider failed: " + e.getCause()));
    }
  }
}
