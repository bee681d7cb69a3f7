package io.github.postern.postern.jms;

import java.lang.System.Logger;
import java.lang.System.Logger.Level;

/** Where failures go that have no caller to be thrown at. */
final class Log {
  private static final Logger LOGGER = System.getLogger(Log.class.getPackageName());

  private Log() {}

  static void warn(String what, Throwable cause) {
    LOGGER.log(Level.WARNING, what, cause);
  }

  static void warn(String what) {
    LOGGER.log(Level.WARNING, what);
  }
}
