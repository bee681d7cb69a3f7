package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import jakarta.jms.MessageFormatException;
import jakarta.jms.ObjectMessage;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.ObjectInputFilter;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.io.ObjectStreamClass;
import java.io.Serializable;

/** A message whose body is a serialised object. It is deserialised only when it is asked for. */
final class PosternObjectMessage extends PosternMessage implements ObjectMessage {
  private byte[] serialized;

  /** Null if this process serialised the body, which can then be trusted. */
  private AllowList allowList;

  PosternObjectMessage() {}

  PosternObjectMessage(byte[] received, AllowList allowList) {
    this.serialized = received;
    this.allowList = allowList;
  }

  byte[] serialized() {
    return serialized;
  }

  @Override
  public void setObject(Serializable object) throws JMSException {
    checkWritable();
    serialized = object == null ? null : serialize(object);
    allowList = null;
  }

  @Override
  public Serializable getObject() throws JMSException {
    if (serialized == null) {
      return null;
    }
    StringBuilder refusal = new StringBuilder();
    try (ObjectInputStream in = new ContextInputStream(new ByteArrayInputStream(serialized))) {
      if (allowList != null) {
        in.setObjectInputFilter(explaining(allowList.filter(), refusal));
      }
      return (Serializable) in.readObject();
    } catch (IOException | ClassNotFoundException | RuntimeException e) {
      String reason = refusal.isEmpty() ? e.toString() : refusal.toString();
      throw Problems.causedBy(
          e, new MessageFormatException("cannot deserialise the body: " + reason));
    }
  }

  @Override
  Object body() throws JMSException {
    return getObject();
  }

  @Override
  public void clearBody() throws JMSException {
    super.clearBody();
    serialized = null;
  }

  private static byte[] serialize(Serializable object) throws MessageFormatException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ObjectOutputStream out = new ObjectOutputStream(bytes)) {
      out.writeObject(object);
    } catch (IOException e) {
      throw Problems.causedBy(e, new MessageFormatException("cannot serialise the body: " + e));
    }
    return bytes.toByteArray();
  }

  /** The JDK's exception does not say what a filter refused. */
  private static ObjectInputFilter explaining(ObjectInputFilter filter, StringBuilder refusal) {
    return info -> {
      ObjectInputFilter.Status status = filter.checkInput(info);
      if (status == ObjectInputFilter.Status.REJECTED) {
        refusal.append(
            info.serialClass() == null ? "its nesting" : info.serialClass().getTypeName());
        refusal.append(" is not allowed; see the option allowedClasses");
      }
      return status;
    };
  }

  /** Finds the application's classes also where the provider has another class loader. */
  private static final class ContextInputStream extends ObjectInputStream {
    ContextInputStream(InputStream in) throws IOException {
      super(in);
    }

    @Override
    protected Class<?> resolveClass(ObjectStreamClass description)
        throws IOException, ClassNotFoundException {
      try {
        return Class.forName(
            description.getName(), false, Thread.currentThread().getContextClassLoader());
      } catch (ClassNotFoundException e) {
        return super.resolveClass(description);
      }
    }
  }
}
