package io.github.postern.postern.jms;

import jakarta.jms.MessageFormatException;
import java.util.Arrays;
import java.util.Objects;

/** JMS's rules for reading a property, or an item of a map or stream, as another type. */
final class Conversions {
  private Conversions() {}

  /** Returns the value if a property can have it. */
  static Object checkProperty(Object value) throws MessageFormatException {
    if (value == null
        || value instanceof String
        || value instanceof Boolean
        || value instanceof Byte
        || value instanceof Short
        || value instanceof Integer
        || value instanceof Long
        || value instanceof Float
        || value instanceof Double) {
      return value;
    }
    throw new MessageFormatException(
        "a string or a boxed primitive is needed, not a " + value.getClass().getTypeName());
  }

  /** Returns the value, or a copy of an array, if a map or a stream can hold it. */
  static Object checkItem(Object value) throws MessageFormatException {
    return value instanceof byte[] || value instanceof Character
        ? copy(value)
        : checkProperty(value);
  }

  static void checkName(String name) {
    if (name == null || name.isEmpty()) {
      throw new IllegalArgumentException("a name cannot be null or empty");
    }
  }

  static Object copy(Object value) {
    return value instanceof byte[] bytes ? bytes.clone() : value;
  }

  static byte[] slice(byte[] bytes, int offset, int length) {
    Objects.checkFromIndexSize(offset, length, bytes.length);
    return Arrays.copyOfRange(bytes, offset, offset + length);
  }

  static boolean toBoolean(Object value) throws MessageFormatException {
    return value instanceof Boolean b ? b : Boolean.parseBoolean(text(value, "boolean"));
  }

  static byte toByte(Object value) throws MessageFormatException {
    return value instanceof Byte b ? b : Byte.parseByte(text(value, "byte"));
  }

  static short toShort(Object value) throws MessageFormatException {
    return value instanceof Byte || value instanceof Short
        ? ((Number) value).shortValue()
        : Short.parseShort(text(value, "short"));
  }

  static int toInt(Object value) throws MessageFormatException {
    return value instanceof Byte || value instanceof Short || value instanceof Integer
        ? ((Number) value).intValue()
        : Integer.parseInt(text(value, "int"));
  }

  static long toLong(Object value) throws MessageFormatException {
    return value instanceof Byte
            || value instanceof Short
            || value instanceof Integer
            || value instanceof Long
        ? ((Number) value).longValue()
        : Long.parseLong(text(value, "long"));
  }

  static float toFloat(Object value) throws MessageFormatException {
    return value instanceof Float f ? f : Float.parseFloat(text(value, "float"));
  }

  static double toDouble(Object value) throws MessageFormatException {
    return value instanceof Float || value instanceof Double
        ? ((Number) value).doubleValue()
        : Double.parseDouble(text(value, "double"));
  }

  static char toChar(Object value) throws MessageFormatException {
    if (Objects.requireNonNull(value, "null cannot be read as char") instanceof Character c) {
      return c;
    }
    throw mismatch(value, "char");
  }

  static String toText(Object value) throws MessageFormatException {
    if (value instanceof byte[]) {
      throw mismatch(value, "String");
    }
    return value == null ? null : value.toString();
  }

  static byte[] toBytes(Object value) throws MessageFormatException {
    if (value == null || value instanceof byte[]) {
      return (byte[]) copy(value);
    }
    throw mismatch(value, "byte[]");
  }

  /** Null is passed on, since JMS wants whatever Java's parsers do with it. */
  private static String text(Object value, String wanted) throws MessageFormatException {
    if (value == null || value instanceof String) {
      return (String) value;
    }
    throw mismatch(value, wanted);
  }

  private static MessageFormatException mismatch(Object value, String wanted) {
    return new MessageFormatException(
        "a value of type %s cannot be read as %s"
            .formatted(value.getClass().getSimpleName(), wanted));
  }
}
