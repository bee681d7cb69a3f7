package io.github.postern.postern.jms;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.MalformedURLException;
import java.net.URI;
import java.net.URISyntaxException;
import java.net.URL;
import java.net.URLDecoder;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Gateways' URLs with commas between them, and then one query of options. */
record Urls(List<URI> gateways, Map<String, String> options) {
  private static final String OPTIONS_FAULT =
      "options come once, after the last URL, as ?name=value&name=value";

  /** No error quotes the query or a password, since either may be a key. */
  static Urls parse(String urls) {
    if (urls == null || urls.isBlank()) {
      throw new IllegalArgumentException("give a gateway's URL, such as http://localhost:7470");
    }
    String[] parts = urls.strip().split("\\?", 2);
    return new Urls(
        Arrays.stream(parts[0].split(",", -1)).map(url -> gateway(url.strip())).toList(),
        parts.length == 1 ? Map.of() : query(parts[1]));
  }

  private static URI gateway(String url) {
    if (url.contains("@")) {
      throw new IllegalArgumentException(
          "a gateway's URL cannot hold a password; give the key as the option key");
    }
    if (url.contains("=")) {
      throw new IllegalArgumentException(OPTIONS_FAULT);
    }
    String fault = "\"" + url + "\" is not a gateway's URL, such as http://localhost:7470";
    URI uri;
    URL parsed; // Unlike a URI, it takes a host with an underscore, as containers often have.
    try {
      uri = new URI(url.replaceFirst("/+$", ""));
      parsed = uri.toURL();
    } catch (URISyntaxException | MalformedURLException | IllegalArgumentException e) {
      throw new IllegalArgumentException(fault, e);
    }
    boolean isHttp = "http".equals(uri.getScheme()) || "https".equals(uri.getScheme());
    if (!isHttp
        || parsed.getHost().isEmpty()
        || parsed.getPort() > 65_535
        || uri.getFragment() != null) {
      throw new IllegalArgumentException(fault);
    }
    return uri;
  }

  private static Map<String, String> query(String query) {
    Map<String, String> options = new LinkedHashMap<>();
    for (String option : query.split("&", -1)) {
      String[] pair = option.split("=", 2);
      if (pair.length != 2 || option.contains("://")) {
        throw new IllegalArgumentException(OPTIONS_FAULT);
      }
      options.put(pair[0], URLDecoder.decode(pair[1], UTF_8));
    }
    return options;
  }
}
