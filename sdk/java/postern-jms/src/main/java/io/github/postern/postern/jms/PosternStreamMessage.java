package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import jakarta.jms.MessageEOFException;
import jakarta.jms.MessageFormatException;
import jakarta.jms.StreamMessage;
import java.util.ArrayList;
import java.util.List;

/** A message whose body is items in order. A read that fails leaves its item to be read again. */
final class PosternStreamMessage extends PosternMessage implements StreamMessage {
  private static final int NOT_BEGUN = -1;

  private final List<Object> items = new ArrayList<>();
  private int position;

  /** How much {@link #readBytes} has returned of the item at {@link #position}. */
  private int bytesRead = NOT_BEGUN;

  private interface Conversion<T> {
    T apply(Object value) throws JMSException;
  }

  List<Object> items() {
    return items;
  }

  @Override
  Object body() throws JMSException {
    throw new MessageFormatException("a StreamMessage's body can only be read item by item");
  }

  @Override
  public void clearBody() throws JMSException {
    super.clearBody();
    items.clear();
  }

  @Override
  public void reset() {
    makeBodyReadOnly();
    position = 0;
    bytesRead = NOT_BEGUN;
  }

  private Object peek() throws JMSException {
    checkReadable();
    if (position >= items.size()) {
      throw new MessageEOFException("the stream has no more items");
    }
    return items.get(position);
  }

  private <T> T read(Conversion<T> conversion) throws JMSException {
    Object item = peek();
    if (bytesRead != NOT_BEGUN) {
      throw new MessageFormatException("readBytes has not reached the end of its item");
    }
    T value = conversion.apply(item);
    position++;
    return value;
  }

  @Override
  public int readBytes(byte[] buffer) throws JMSException {
    if (!(peek() instanceof byte[] bytes)) {
      read(Conversions::toBytes); // Passes over a null, and refuses anything else.
      return -1;
    }
    int start = Math.max(bytesRead, 0);
    int length = Math.min(buffer.length, bytes.length - start);
    boolean wasExhausted = bytesRead == bytes.length;
    System.arraycopy(bytes, start, buffer, 0, length);
    bytesRead = start + length;
    // After a full buffer the caller must ask again, even if nothing is left.
    if (wasExhausted || length < buffer.length) {
      position++;
      bytesRead = NOT_BEGUN;
    }
    return wasExhausted ? -1 : length;
  }

  @Override
  public Object readObject() throws JMSException {
    return read(Conversions::copy);
  }

  @Override
  public void writeObject(Object value) throws JMSException {
    checkWritable();
    items.add(Conversions.checkItem(value));
  }

  @Override
  public boolean readBoolean() throws JMSException {
    return read(Conversions::toBoolean);
  }

  @Override
  public void writeBoolean(boolean value) throws JMSException {
    writeObject(value);
  }

  @Override
  public byte readByte() throws JMSException {
    return read(Conversions::toByte);
  }

  @Override
  public void writeByte(byte value) throws JMSException {
    writeObject(value);
  }

  @Override
  public short readShort() throws JMSException {
    return read(Conversions::toShort);
  }

  @Override
  public void writeShort(short value) throws JMSException {
    writeObject(value);
  }

  @Override
  public int readInt() throws JMSException {
    return read(Conversions::toInt);
  }

  @Override
  public void writeInt(int value) throws JMSException {
    writeObject(value);
  }

  @Override
  public long readLong() throws JMSException {
    return read(Conversions::toLong);
  }

  @Override
  public void writeLong(long value) throws JMSException {
    writeObject(value);
  }

  @Override
  public float readFloat() throws JMSException {
    return read(Conversions::toFloat);
  }

  @Override
  public void writeFloat(float value) throws JMSException {
    writeObject(value);
  }

  @Override
  public double readDouble() throws JMSException {
    return read(Conversions::toDouble);
  }

  @Override
  public void writeDouble(double value) throws JMSException {
    writeObject(value);
  }

  @Override
  public char readChar() throws JMSException {
    return read(Conversions::toChar);
  }

  @Override
  public void writeChar(char value) throws JMSException {
    writeObject(value);
  }

  @Override
  public String readString() throws JMSException {
    return read(Conversions::toText);
  }

  @Override
  public void writeString(String value) throws JMSException {
    writeObject(value);
  }

  @Override
  public void writeBytes(byte[] value) throws JMSException {
    writeObject(value);
  }

  @Override
  public void writeBytes(byte[] value, int offset, int length) throws JMSException {
    writeObject(Conversions.slice(value, offset, length));
  }
}
