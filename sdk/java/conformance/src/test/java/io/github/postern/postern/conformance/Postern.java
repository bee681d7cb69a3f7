package io.github.postern.postern.conformance;

import io.github.postern.postern.jms.PosternConnectionFactory;
import io.github.postern.postern.testkit.Cluster;
import java.net.http.HttpResponse;

/** The cluster that all these tests use. It wants a key, so that a wrong one can be refused. */
final class Postern {
  static final Cluster CLUSTER = Cluster.shared();
  static final String KEY = CLUSTER.createKey("tester", "admin");
  static final String URL = CLUSTER.gateway().url();
  static final String OPTIONS = "?prefetch=" + Integer.getInteger("prefetch", 0);

  private Postern() {}

  static PosternConnectionFactory factory() {
    PosternConnectionFactory factory = new PosternConnectionFactory(URL + OPTIONS);
    factory.setKey(KEY);
    return factory;
  }

  /** Calls the HTTP API. The path is what follows {@code /v1/}. */
  static HttpResponse<String> call(String method, String path, String body) {
    return CLUSTER.gateway().call(method, "/v1/" + path, body, "Authorization", "Bearer " + KEY);
  }
}
