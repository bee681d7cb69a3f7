package io.github.postern.postern.scenarios;

import static jakarta.jms.Session.CLIENT_ACKNOWLEDGE;
import static jakarta.jms.Session.SESSION_TRANSACTED;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The worst moment for a gateway to fail, which a kill only hits by luck: after its commit. */
class LostResponsesTest extends Scenario {
  private static final String ANY_ACK = "/ack |/transactions |\"ack\"";

  @AutoClose private final LossyProxy proxy = new LossyProxy(CLUSTER.gateway());
  private Connection connection;

  @BeforeEach
  void connectThroughTheProxy() throws JMSException {
    connection = connect(proxy.url() + "," + URL);
  }

  @AfterEach
  void checkThatAResponseWasLost() {
    assertThat(proxy.hasLost()).isTrue();
  }

  @Test
  void aSendIsStoredOnce() throws JMSException {
    proxy.loseNext("/send ");
    send(connection.createSession(), input, List.of(0, 1));

    assertThat(receive(input, 2)).containsExactly(0, 1);
    assertEmpty(input);
  }

  /** A refusal without a code is a proxy's. */
  @ParameterizedTest
  @CsvSource({"401,unauthenticated", "429,quota_exceeded", "500,internal", "403,", "429,"})
  void aRefusalOfTheRepeatDoesNotSayThatTheFirstTryFailed(int status, String code)
      throws JMSException {
    String body = code == null ? "no" : "{\"code\": \"%s\", \"detail\": \"no\"}".formatted(code);
    Connection onlyProxy = connect(proxy.url());

    proxy.loseNext("/send ");
    proxy.refuseRepeat(new LossyProxy.Refusal(status, body));
    assertThatThrownBy(() -> send(onlyProxy.createSession(), input, List.of(0)))
        .hasFieldOrPropertyWithValue("errorCode", "outcome_unknown");

    Session working = onlyProxy.createSession(SESSION_TRANSACTED);
    send(working, input, List.of(1));
    proxy.loseNext("/transactions ");
    proxy.refuseRepeat(new LossyProxy.Refusal(status, body));
    assertThatThrownBy(working::commit).hasFieldOrPropertyWithValue("errorCode", "outcome_unknown");

    assertThat(receive(input, 2)).containsExactly(0, 1);
    assertEmpty(input);
  }

  @Test
  void aCommitTakesEffectOnceAndSucceeds() throws JMSException {
    fill(input, 1);
    Session working = connection.createSession(SESSION_TRANSACTED);
    send(working, output, List.of(number(next(working.createConsumer(input)))));
    proxy.loseNext("/transactions ");
    working.commit();

    assertThat(receive(output, 1)).containsExactly(0);
    assertEmpty(input);
    assertEmpty(output);
  }

  @Test
  void aCommitOfReceivesAloneSucceeds() throws JMSException {
    fill(input, 1);
    Session working = connection.createSession(SESSION_TRANSACTED);
    next(working.createConsumer(input));
    proxy.loseNext(ANY_ACK);
    working.commit();

    assertEmpty(input);
  }

  @Test
  void anAcknowledgementSucceeds() throws JMSException {
    fill(input, 1);
    Message message = next(connection.createSession(CLIENT_ACKNOWLEDGE).createConsumer(input));
    proxy.loseNext(ANY_ACK);
    message.acknowledge();

    assertEmpty(input);
  }

  @Test
  void anAutomaticallyAcknowledgedMessageStillReachesItsReceiver() throws JMSException {
    fill(input, 1);
    proxy.loseNext(ANY_ACK);

    assertThat(number(next(connection.createSession().createConsumer(input)))).isZero();
    assertEmpty(input);
  }

  @Test
  void aRollbackCountsOneDelivery() throws JMSException {
    fill(input, 1);
    Session working = connection.createSession(SESSION_TRANSACTED);
    MessageConsumer consumer = working.createConsumer(input);
    next(consumer);
    proxy.loseNext("/nack ");
    working.rollback();

    assertThat(deliveryCount(next(consumer))).isEqualTo(2);
  }

  @Test
  void aReceivedMessageComesAgainWhenItsLeaseEnds() throws JMSException {
    fill(input, 1);
    proxy.loseNext("/receive ");

    assertThat(number(next(connection.createSession().createConsumer(input)))).isZero();
    assertEmpty(input);
  }
}
