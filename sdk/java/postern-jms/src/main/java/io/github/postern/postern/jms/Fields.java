package io.github.postern.postern.jms;

/** The names and values that mean something to both {@link Encoder} and {@link Decoder}. */
final class Fields {
  /** The {@code content_type} of an {@code ObjectMessage}. */
  static final String SERIALIZED = "application/x-java-serialized-object";

  /** The {@code content_type} that tells a {@code TextMessage} with null from a bare message. */
  static final String TEXT = "text/plain";

  static final String JSON = "application/json";

  /** The property that stands for {@code content_type}. */
  static final String CONTENT_TYPE = "JMS_PosternContentType";

  /** The hidden property that names a message's connection, for {@code noLocal}. */
  static final String PUBLISHER = "JMSXPosternPublisher";

  static final String DELIVERY_COUNT = "JMSXDeliveryCount";
  static final String GROUP_ID = "JMSXGroupID";
  static final String GROUP_SEQ = "JMSXGroupSeq";
  static final String USER_ID = "JMSXUserID";

  private Fields() {}
}
