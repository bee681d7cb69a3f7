package io.github.postern.postern.jms;

import jakarta.jms.ConnectionMetaData;
import jakarta.jms.Message;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;

/** Describes the provider, and the version of JMS that it is running with. */
final class MetaData implements ConnectionMetaData {
  static final MetaData INSTANCE = new MetaData();

  // The same source is also built for the older package of JMS 2.0.
  private static final boolean IS_JMS_2 = Message.class.getName().startsWith("javax");
  private static final int MAJOR_VERSION = 0;
  private static final int MINOR_VERSION = 1;

  private MetaData() {}

  @Override
  public String getJMSVersion() {
    return getJMSMajorVersion() + "." + getJMSMinorVersion();
  }

  @Override
  public int getJMSMajorVersion() {
    return IS_JMS_2 ? 2 : 3;
  }

  @Override
  public int getJMSMinorVersion() {
    return IS_JMS_2 ? 0 : 1;
  }

  @Override
  public String getJMSProviderName() {
    return "Postern";
  }

  @Override
  public String getProviderVersion() {
    return MAJOR_VERSION + "." + MINOR_VERSION;
  }

  @Override
  public int getProviderMajorVersion() {
    return MAJOR_VERSION;
  }

  @Override
  public int getProviderMinorVersion() {
    return MINOR_VERSION;
  }

  @Override
  public Enumeration<String> getJMSXPropertyNames() {
    return Collections.enumeration(
        List.of(Fields.DELIVERY_COUNT, Fields.GROUP_ID, Fields.GROUP_SEQ, Fields.USER_ID));
  }
}
