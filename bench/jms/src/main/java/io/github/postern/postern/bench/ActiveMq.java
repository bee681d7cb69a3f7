package io.github.postern.postern.bench;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import org.apache.activemq.ActiveMQConnectionFactory;

/** The ActiveMQ Classic broker in {@code ACTIVEMQ_HOME}, on a new KahaDB. */
final class ActiveMq {
  private ActiveMq() {}

  /** The broker ends with the JVM. */
  static Provider start() throws IOException, InterruptedException {
    Path home = Path.of(System.getenv("ACTIVEMQ_HOME"));
    Path base = Files.createTempDirectory("activemq-");
    Path config = base.resolve("activemq.xml");
    Path log = base.resolve("log");
    try (InputStream resource = ActiveMq.class.getResourceAsStream("/activemq.xml")) {
      Files.copy(resource, config);
    }
    String url = "tcp://127.0.0.1:" + freePort();
    Process broker =
        new ProcessBuilder(
                "java",
                "-Xms1g",
                "-Xmx1g",
                "-XX:+UseParallelGC",
                "-XX:-UsePerfData",
                "-Djava.net.preferIPv4Stack=true",
                "-Dorg.apache.activemq.UseDedicatedTaskRunner=false",
                "-Dactivemq.home=" + home,
                "-Dactivemq.base=" + base,
                "-Dbench.url=" + url,
                "-jar",
                home.resolve("bin/activemq.jar").toString(),
                "start",
                "xbean:file:" + config)
            .directory(base.toFile())
            .redirectErrorStream(true)
            .redirectOutput(log.toFile())
            .start();
    Runtime.getRuntime()
        .addShutdownHook(new Thread(() -> broker.destroyForcibly().onExit().join()));

    ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(url);
    Instant giveUp = Instant.now().plusSeconds(60);
    while (broker.isAlive() && Instant.now().isBefore(giveUp)) {
      try (Connection connection = factory.createConnection()) {
        connection.start();
        return new Provider("ActiveMQ", factory, broker.toHandle());
      } catch (JMSException notYet) {
        Thread.sleep(200);
      }
    }
    throw new IOException("ActiveMQ did not start:\n" + Files.readString(log));
  }

  private static int freePort() throws IOException {
    try (ServerSocket socket = new ServerSocket(0, 0, InetAddress.getLoopbackAddress())) {
      return socket.getLocalPort();
    }
  }
}
