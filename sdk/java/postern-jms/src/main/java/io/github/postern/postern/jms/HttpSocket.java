package io.github.postern.postern.jms;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.EOFException;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.ProxySelector;
import java.net.Socket;
import java.net.URI;
import java.net.URL;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.SSLSocketFactory;
import org.apache.hc.core5.http.ClassicHttpRequest;
import org.apache.hc.core5.http.ClassicHttpResponse;
import org.apache.hc.core5.http.HttpException;
import org.apache.hc.core5.http.HttpVersion;
import org.apache.hc.core5.http.config.Http1Config;
import org.apache.hc.core5.http.impl.DefaultConnectionReuseStrategy;
import org.apache.hc.core5.http.impl.io.DefaultBHttpClientConnection;
import org.apache.hc.core5.http.io.entity.ByteArrayEntity;
import org.apache.hc.core5.http.io.entity.EntityUtils;
import org.apache.hc.core5.http.message.BasicClassicHttpRequest;
import org.apache.hc.core5.http.protocol.HttpCoreContext;

/**
 * A socket to a gateway, which carries one request at a time on its caller's thread.
 *
 * <p>The JDK's HTTP client is not used because it cannot {@link #hangUp} and still read the answer.
 */
final class HttpSocket {
  private static final int CONNECT_TIMEOUT_MS = 3_000;

  /** A request up to this size fits the kernel's buffer, so writing it cannot block. */
  private static final int BUFFERED_BYTES = 16 << 10;

  private final URI gateway;
  private final Socket tcp;
  private final Socket socket;
  private final DefaultBHttpClientConnection http =
      new DefaultBHttpClientConnection(Http1Config.DEFAULT);
  private volatile boolean reusable = true;
  private long lastUsed;

  record Response(int status, String body) {}

  /** Connects through the JVM's proxy, if it has one, and trusts what the JVM trusts. */
  HttpSocket(URI gateway, int timeoutMs) throws IOException {
    this.gateway = gateway;
    boolean secure = gateway.getScheme().equals("https");
    URL url = gateway.toURL();
    int port = url.getPort() >= 0 ? url.getPort() : url.getDefaultPort();
    ProxySelector proxies = ProxySelector.getDefault();
    tcp = new Socket(proxies == null ? Proxy.NO_PROXY : proxies.select(gateway).get(0));
    try {
      tcp.setTcpNoDelay(true);
      tcp.setSoTimeout(Math.min(timeoutMs, CONNECT_TIMEOUT_MS));
      tcp.connect(new InetSocketAddress(url.getHost(), port), tcp.getSoTimeout());
      socket = secure ? startTls(tcp, url.getHost(), port) : tcp;
      http.bind(socket);
    } catch (IOException e) {
      close();
      throw e;
    }
  }

  private static Socket startTls(Socket tcp, String host, int port) throws IOException {
    var factory = (SSLSocketFactory) SSLSocketFactory.getDefault();
    var tls = (SSLSocket) factory.createSocket(tcp, host, port, true);
    SSLParameters parameters = tls.getSSLParameters();
    parameters.setEndpointIdentificationAlgorithm("HTTPS");
    tls.setSSLParameters(parameters);
    tls.startHandshake();
    return tls;
  }

  void write(String method, String path, Map<String, String> headers, byte[] body, int timeoutMs)
      throws IOException {
    ClassicHttpRequest request =
        new BasicClassicHttpRequest(method, null, null, gateway.getRawPath() + path);
    request.setVersion(HttpVersion.HTTP_1_1);
    request.addHeader("Host", gateway.getRawAuthority());
    request.addHeader("Content-Length", body.length);
    headers.forEach(request::addHeader);
    request.setEntity(new ByteArrayEntity(body, null));
    socket.setSoTimeout(timeoutMs);

    // A socket's own timeout covers only reading.
    var written = new CompletableFuture<Void>();
    if (body.length > BUFFERED_BYTES) {
      var unused =
          written
              .orTimeout(timeoutMs, TimeUnit.MILLISECONDS)
              .exceptionally(
                  late -> {
                    close();
                    return null;
                  });
    }
    try {
      http.sendRequestHeader(request);
      http.sendRequestEntity(request);
      http.flush();
    } catch (HttpException e) {
      throw new IOException(e);
    } finally {
      written.complete(null);
    }
  }

  Response read() throws IOException {
    try {
      ClassicHttpResponse response = http.receiveResponseHeader();
      if (response == null) {
        throw new EOFException("the socket was closed");
      }
      byte[] body = {};
      if (response.getCode() != 204) {
        http.receiveResponseEntity(response);
        body = EntityUtils.toByteArray(response.getEntity());
      }
      if (!DefaultConnectionReuseStrategy.INSTANCE.keepAlive(
          null, response, HttpCoreContext.create())) {
        reusable = false;
      }
      lastUsed = System.nanoTime();
      return new Response(response.getCode(), new String(body, UTF_8));
    } catch (HttpException e) {
      throw new IOException(e);
    }
  }

  /**
   * Closes only the sending half. The gateway then stops waiting for messages, and an answer that
   * it had already written can still be read, so no lease is stranded.
   */
  void hangUp() {
    reusable = false;
    try {
      socket.shutdownOutput();
    } catch (IOException e) {
      close();
    }
  }

  boolean isReusable() {
    return reusable;
  }

  Duration idleTime() {
    return Duration.ofNanos(System.nanoTime() - lastUsed);
  }

  /** Also ends another thread's read or write. */
  void close() {
    reusable = false;
    try {
      tcp.close();
    } catch (IOException e) {
      Log.warn("cannot close a socket to " + gateway, e);
    }
  }
}
