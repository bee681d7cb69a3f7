package io.github.postern.postern.jms;

import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Enumeration;
import java.util.LinkedHashMap;
import java.util.Map;

/** A message whose body is named items. */
final class PosternMapMessage extends PosternMessage implements MapMessage {
  private final Map<String, Object> items = new LinkedHashMap<>();

  Map<String, Object> items() {
    return items;
  }

  @Override
  Object body() {
    Map<String, Object> copy = new LinkedHashMap<>();
    items.forEach((name, value) -> copy.put(name, Conversions.copy(value)));
    return copy.isEmpty() ? null : copy;
  }

  @Override
  public void clearBody() throws JMSException {
    super.clearBody();
    items.clear();
  }

  @Override
  public Enumeration<String> getMapNames() {
    return Collections.enumeration(new ArrayList<>(items.keySet()));
  }

  @Override
  public boolean itemExists(String name) {
    return items.containsKey(name);
  }

  @Override
  public Object getObject(String name) {
    return Conversions.copy(items.get(name));
  }

  @Override
  public void setObject(String name, Object value) throws JMSException {
    Conversions.checkName(name);
    checkWritable();
    items.put(name, Conversions.checkItem(value));
  }

  @Override
  public boolean getBoolean(String name) throws JMSException {
    return Conversions.toBoolean(items.get(name));
  }

  @Override
  public void setBoolean(String name, boolean value) throws JMSException {
    setObject(name, value);
  }

  @Override
  public byte getByte(String name) throws JMSException {
    return Conversions.toByte(items.get(name));
  }

  @Override
  public void setByte(String name, byte value) throws JMSException {
    setObject(name, value);
  }

  @Override
  public short getShort(String name) throws JMSException {
    return Conversions.toShort(items.get(name));
  }

  @Override
  public void setShort(String name, short value) throws JMSException {
    setObject(name, value);
  }

  @Override
  public int getInt(String name) throws JMSException {
    return Conversions.toInt(items.get(name));
  }

  @Override
  public void setInt(String name, int value) throws JMSException {
    setObject(name, value);
  }

  @Override
  public long getLong(String name) throws JMSException {
    return Conversions.toLong(items.get(name));
  }

  @Override
  public void setLong(String name, long value) throws JMSException {
    setObject(name, value);
  }

  @Override
  public float getFloat(String name) throws JMSException {
    return Conversions.toFloat(items.get(name));
  }

  @Override
  public void setFloat(String name, float value) throws JMSException {
    setObject(name, value);
  }

  @Override
  public double getDouble(String name) throws JMSException {
    return Conversions.toDouble(items.get(name));
  }

  @Override
  public void setDouble(String name, double value) throws JMSException {
    setObject(name, value);
  }

  @Override
  public char getChar(String name) throws JMSException {
    return Conversions.toChar(items.get(name));
  }

  @Override
  public void setChar(String name, char value) throws JMSException {
    setObject(name, value);
  }

  @Override
  public String getString(String name) throws JMSException {
    return Conversions.toText(items.get(name));
  }

  @Override
  public void setString(String name, String value) throws JMSException {
    setObject(name, value);
  }

  @Override
  public byte[] getBytes(String name) throws JMSException {
    return Conversions.toBytes(items.get(name));
  }

  @Override
  public void setBytes(String name, byte[] value) throws JMSException {
    setObject(name, value);
  }

  @Override
  public void setBytes(String name, byte[] value, int offset, int length) throws JMSException {
    setObject(name, Conversions.slice(value, offset, length));
  }
}
