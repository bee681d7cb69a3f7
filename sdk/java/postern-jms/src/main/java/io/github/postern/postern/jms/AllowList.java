package io.github.postern.postern.jms;

import java.io.ObjectInputFilter;

/** The classes that a received {@code ObjectMessage} may hold. */
final class AllowList {
  /** The JDK's values and collections, but not their subpackages, such as reflection. */
  private static final String ALWAYS = "java.lang.*;java.math.*;java.time.*;java.util.*";

  /** These keep a small body from exhausting the stack or the heap. */
  private static final String LIMITS = "maxdepth=200;maxarray=16777216";

  private final String patterns;

  /** Takes patterns of {@link ObjectInputFilter}, with commas or semicolons between them. */
  AllowList(String allowed) {
    patterns =
        String.join(";", LIMITS, allowed.strip().replaceAll("\\s*[,;]\\s*", ";"), ALWAYS, "!*");
  }

  /** Also obeys the JVM's own filter, which setting one on a stream would otherwise replace. */
  ObjectInputFilter filter() {
    return ObjectInputFilter.merge(
        ObjectInputFilter.Config.createFilter(patterns),
        ObjectInputFilter.Config.getSerialFilter());
  }
}
