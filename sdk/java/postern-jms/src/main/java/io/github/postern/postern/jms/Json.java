package io.github.postern.postern.jms;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParseException;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadConstraints;
import java.io.IOException;
import java.io.StringWriter;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * Reads and writes JSON as maps, lists, strings, booleans, longs, doubles and nulls. Only this
 * class knows the JSON library.
 */
final class Json {
  // The gateway has its own limits, and whatever it has stored must be readable.
  private static final JsonFactory FACTORY =
      JsonFactory.builder()
          .streamReadConstraints(
              StreamReadConstraints.builder()
                  .maxNestingDepth(Integer.MAX_VALUE)
                  .maxNameLength(Integer.MAX_VALUE)
                  .maxNumberLength(Integer.MAX_VALUE)
                  .build())
          .build();

  private Json() {}

  /** JSON that is passed on as it is spelled. */
  record Raw(String text) {}

  /** Also takes integers of any width, floats, {@link Raw}, and byte arrays as base64. */
  static Raw write(Object value) {
    var text = new StringWriter();
    try (JsonGenerator generator = FACTORY.createGenerator(text)) {
      write(generator, value);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return new Raw(text.toString());
  }

  private static void write(JsonGenerator generator, Object value) throws IOException {
    if (value instanceof Map<?, ?> object) {
      generator.writeStartObject();
      for (Map.Entry<?, ?> field : object.entrySet()) {
        generator.writeFieldName((String) field.getKey());
        write(generator, field.getValue());
      }
      generator.writeEndObject();
    } else if (value instanceof Collection<?> array) {
      generator.writeStartArray();
      for (Object item : array) {
        write(generator, item);
      }
      generator.writeEndArray();
    } else if (value instanceof Raw raw) {
      generator.writeRawValue(raw.text());
    } else {
      generator.writeObject(value);
    }
  }

  /**
   * Reads a response. Each message's {@code body} stays {@link Raw}, because its meaning depends on
   * {@code body_type}, and because it may be nested too deeply to walk.
   */
  static JsonObject readResponse(String json) throws IOException {
    try (JsonParser parser = FACTORY.createParser(json.toCharArray())) {
      if (parser.nextToken() != JsonToken.START_OBJECT) {
        throw new JsonParseException(parser, "the response is not a JSON object");
      }
      return new JsonObject(readObject(parser, json));
    }
  }

  /** Reads a body that is a string, a map or a stream. */
  static Object read(Raw json) {
    try (JsonParser parser = FACTORY.createParser(json.text())) {
      parser.nextToken();
      return readValue(parser, json.text());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Says whether the text is one JSON value. */
  static boolean isValid(String text) {
    try (JsonParser parser = FACTORY.createParser(text)) {
      return parser.nextToken() != null && parser.skipChildren().nextToken() == null;
    } catch (IOException e) {
      return false;
    }
  }

  private static Object readValue(JsonParser parser, String json) throws IOException {
    return switch (parser.currentToken()) {
      case START_OBJECT -> readObject(parser, json);
      case START_ARRAY -> readArray(parser, json);
      case VALUE_STRING -> parser.getText();
      case VALUE_TRUE, VALUE_FALSE -> parser.getBooleanValue();
      case VALUE_NUMBER_FLOAT -> parser.getDoubleValue();
      case VALUE_NUMBER_INT -> readInteger(parser);
      default -> null;
    };
  }

  /** An integer that no long holds keeps its digits, as a string. */
  private static Object readInteger(JsonParser parser) throws IOException {
    try {
      return Long.valueOf(parser.getText());
    } catch (NumberFormatException e) {
      return parser.getText();
    }
  }

  private static List<Object> readArray(JsonParser parser, String json) throws IOException {
    List<Object> array = new ArrayList<>();
    while (parser.nextToken() != JsonToken.END_ARRAY) {
      array.add(readValue(parser, json));
    }
    return array;
  }

  private static Map<String, Object> readObject(JsonParser parser, String json) throws IOException {
    boolean isMessage = parser.getParsingContext().getParent().inArray();
    Map<String, Object> object = new LinkedHashMap<>();
    for (String name = parser.nextFieldName(); name != null; name = parser.nextFieldName()) {
      parser.nextToken();
      object.put(
          name, isMessage && name.equals("body") ? readRaw(parser, json) : readValue(parser, json));
    }
    return object;
  }

  private static Raw readRaw(JsonParser parser, String json) throws IOException {
    int start = (int) parser.currentTokenLocation().getCharOffset();
    parser.skipChildren().finishToken();
    return new Raw(json.substring(start, (int) parser.currentLocation().getCharOffset()));
  }
}
