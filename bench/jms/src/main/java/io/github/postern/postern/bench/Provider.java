package io.github.postern.postern.bench;

import jakarta.jms.ConnectionFactory;

/** A JMS provider with its options, and the process whose tree holds all of its servers. */
record Provider(String name, ConnectionFactory factory, ProcessHandle server) {}
