package io.github.postern.postern.jms;

import jakarta.jms.BytesMessage;
import jakarta.jms.JMSException;
import jakarta.jms.MessageEOFException;
import jakarta.jms.MessageFormatException;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Objects;

/** A message whose body is bytes. A read that fails leaves the position where it was. */
final class PosternBytesMessage extends PosternMessage implements BytesMessage {
  /** Holds the body while it is write-only, and is null afterwards. */
  private ByteArrayOutputStream written;

  private byte[] content;
  private DataInputStream in;

  private interface Read<T> {
    T from(DataInputStream in) throws IOException;
  }

  private interface Write {
    void to(DataOutputStream out) throws IOException;
  }

  PosternBytesMessage() {
    written = new ByteArrayOutputStream();
  }

  PosternBytesMessage(byte[] content) {
    this.content = content;
    reset();
  }

  /** Returns the whole body in either mode, for the caller only to read. */
  byte[] content() {
    return written == null ? content : written.toByteArray();
  }

  @Override
  Object body() {
    byte[] body = content();
    return body.length == 0 ? null : body.clone();
  }

  @Override
  public <T> T getBody(Class<T> c) throws JMSException {
    reset();
    return super.getBody(c);
  }

  @Override
  public void clearBody() throws JMSException {
    super.clearBody();
    written = new ByteArrayOutputStream();
  }

  @Override
  public void reset() {
    makeBodyReadOnly();
    content = content();
    written = null;
    in = new DataInputStream(new ByteArrayInputStream(content));
  }

  @Override
  public long getBodyLength() throws JMSException {
    checkReadable();
    return content.length;
  }

  private <T> T read(Read<T> read) throws JMSException {
    checkReadable();
    in.mark(content.length);
    try {
      return read.from(in);
    } catch (EOFException e) {
      rewind();
      throw Problems.causedBy(e, new MessageEOFException("the body has too few bytes left"));
    } catch (IOException e) {
      rewind();
      throw Problems.causedBy(e, new MessageFormatException(e.getMessage()));
    }
  }

  private void rewind() {
    try {
      in.reset();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private void write(Write write) throws JMSException {
    checkWritable();
    try {
      write.to(new DataOutputStream(written));
    } catch (IOException e) {
      throw Problems.causedBy(e, new MessageFormatException(e.getMessage()));
    }
  }

  @Override
  public boolean readBoolean() throws JMSException {
    return read(DataInputStream::readBoolean);
  }

  @Override
  public void writeBoolean(boolean value) throws JMSException {
    write(out -> out.writeBoolean(value));
  }

  @Override
  public byte readByte() throws JMSException {
    return read(DataInputStream::readByte);
  }

  @Override
  public void writeByte(byte value) throws JMSException {
    write(out -> out.writeByte(value));
  }

  @Override
  public short readShort() throws JMSException {
    return read(DataInputStream::readShort);
  }

  @Override
  public void writeShort(short value) throws JMSException {
    write(out -> out.writeShort(value));
  }

  @Override
  public int readInt() throws JMSException {
    return read(DataInputStream::readInt);
  }

  @Override
  public void writeInt(int value) throws JMSException {
    write(out -> out.writeInt(value));
  }

  @Override
  public long readLong() throws JMSException {
    return read(DataInputStream::readLong);
  }

  @Override
  public void writeLong(long value) throws JMSException {
    write(out -> out.writeLong(value));
  }

  @Override
  public float readFloat() throws JMSException {
    return read(DataInputStream::readFloat);
  }

  @Override
  public void writeFloat(float value) throws JMSException {
    write(out -> out.writeFloat(value));
  }

  @Override
  public double readDouble() throws JMSException {
    return read(DataInputStream::readDouble);
  }

  @Override
  public void writeDouble(double value) throws JMSException {
    write(out -> out.writeDouble(value));
  }

  @Override
  public char readChar() throws JMSException {
    return read(DataInputStream::readChar);
  }

  @Override
  public void writeChar(char value) throws JMSException {
    write(out -> out.writeChar(value));
  }

  @Override
  public String readUTF() throws JMSException {
    return read(data -> data.readUTF());
  }

  @Override
  public void writeUTF(String value) throws JMSException {
    write(out -> out.writeUTF(value));
  }

  @Override
  public int readUnsignedByte() throws JMSException {
    return read(DataInputStream::readUnsignedByte);
  }

  @Override
  public int readUnsignedShort() throws JMSException {
    return read(DataInputStream::readUnsignedShort);
  }

  @Override
  public int readBytes(byte[] buffer) throws JMSException {
    return readBytes(buffer, buffer.length);
  }

  @Override
  public int readBytes(byte[] buffer, int length) throws JMSException {
    return read(data -> data.read(buffer, 0, length));
  }

  @Override
  public void writeBytes(byte[] value) throws JMSException {
    write(out -> out.write(value));
  }

  @Override
  public void writeBytes(byte[] value, int offset, int length) throws JMSException {
    write(out -> out.write(value, offset, length));
  }

  @Override
  public void writeObject(Object value) throws JMSException {
    Objects.requireNonNull(value, "a BytesMessage cannot hold null");
    if (value instanceof Boolean b) {
      writeBoolean(b);
    } else if (value instanceof Byte b) {
      writeByte(b);
    } else if (value instanceof Short s) {
      writeShort(s);
    } else if (value instanceof Character c) {
      writeChar(c);
    } else if (value instanceof Integer i) {
      writeInt(i);
    } else if (value instanceof Long l) {
      writeLong(l);
    } else if (value instanceof Float f) {
      writeFloat(f);
    } else if (value instanceof Double d) {
      writeDouble(d);
    } else if (value instanceof byte[] bytes) {
      writeBytes(bytes);
    } else {
      writeUTF((String) Conversions.checkProperty(value));
    }
  }
}
