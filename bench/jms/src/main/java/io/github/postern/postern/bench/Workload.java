package io.github.postern.postern.bench;

/** What a run does. It has as many consumers as producers, each with a connection of its own. */
enum Workload {
  SYNCHRONOUS("16 synchronous producers, 16 listeners", 16, 1),
  TRANSACTED("Transacted batches of 100: 4 producers, 4 consumers", 4, 100);

  final String title;
  final int clients;
  final int batch;

  Workload(String title, int clients, int batch) {
    this.title = title;
    this.clients = clients;
    this.batch = batch;
  }
}
