package io.github.postern.postern.jms;

import java.util.Base64;
import java.util.Map;

/** The API's form for a value that names its JMS type, such as {@code {"int": 1}}. */
final class TypedValues {
  private TypedValues() {}

  static Object encode(Object value) {
    if (value instanceof Byte) {
      return Map.of("byte", value);
    } else if (value instanceof Short) {
      return Map.of("short", value);
    } else if (value instanceof Integer) {
      return Map.of("int", value);
    } else if (value instanceof Float f) {
      return Map.of("float", Float.isFinite(f) ? f : f.toString());
    } else if (value instanceof Double d && !Double.isFinite(d)) {
      return Map.of("double", d.toString());
    } else if (value instanceof Character) {
      return Map.of("char", value.toString());
    } else if (value instanceof byte[]) {
      return Map.of("bytes", value);
    }
    return value; // JSON's own types are the long, the double, the string and the boolean.
  }

  static Object decode(Object json) {
    if (!(json instanceof Map<?, ?> typed)) {
      return json;
    }
    Map.Entry<?, ?> only = typed.entrySet().iterator().next();
    String text = only.getValue().toString();
    return switch ((String) only.getKey()) {
      case "byte" -> Byte.valueOf(text);
      case "short" -> Short.valueOf(text);
      case "int" -> Integer.valueOf(text);
      case "long" -> Long.valueOf(text);
      case "float" -> Float.valueOf(text);
      case "double" -> Double.valueOf(text);
      case "char" -> text.length() == 1 ? Character.valueOf(text.charAt(0)) : text;
      case "bytes" -> Base64.getDecoder().decode(text);
      default -> text;
    };
  }
}
