package io.github.postern.postern.jms;

import java.time.Instant;
import java.util.List;
import java.util.Map;

/** An object in a response, with typed access to its fields. */
record JsonObject(Map<?, ?> fields) {
  static final JsonObject EMPTY = new JsonObject(Map.of());

  boolean has(String name) {
    return fields.get(name) != null;
  }

  /** Returns null for a missing field. */
  String text(String name) {
    return (String) fields.get(name);
  }

  int integer(String name) {
    return fields.get(name) instanceof Number number ? number.intValue() : 0;
  }

  boolean flag(String name) {
    return Boolean.TRUE.equals(fields.get(name));
  }

  /** Returns a time as milliseconds since 1970, or {@code otherwise} for a missing field. */
  long time(String name, long otherwise) {
    return has(name) ? Instant.parse(text(name)).toEpochMilli() : otherwise;
  }

  JsonObject object(String name) {
    return fields.get(name) instanceof Map<?, ?> object ? new JsonObject(object) : EMPTY;
  }

  List<JsonObject> objects(String name) {
    return fields.get(name) instanceof List<?> items
        ? items.stream().map(item -> new JsonObject((Map<?, ?>) item)).toList()
        : List.of();
  }
}
