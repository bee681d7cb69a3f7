// Sends and consumes as a user of the TypeScript SDK, or of amqplib, would. See ../../README.md for its commands.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import amqp from "amqplib";
import { Connection } from "postern-client";

const senders = 64;
const maxBacklog = 10_000;
const patienceMs = 30_000;

// Each of these starts consuming. Its send waits for the confirmation, and its close for the last acks.
const systems = {
  postern(url, queue, deliver) {
    const postern = new Connection({ urls: [url], onError: fail });
    const path = `queues/${queue}`;
    const stop = new AbortController();
    const listening = postern.listen(path, (message) => deliver(message.body), { signal: stop.signal });
    return {
      send: (body) => postern.send(path, { body }),
      close() {
        stop.abort();
        return listening;
      },
    };
  },

  // All senders share a channel, so that the broker can confirm several at once.
  async rabbitmq(url, queue, deliver) {
    const connect = () => amqp.connect(url, { noDelay: true });
    const [producer, consumer] = await Promise.all([connect(), connect()]);
    const [outgoing, incoming] = await Promise.all([producer.createConfirmChannel(), consumer.createChannel()]);
    await incoming.prefetch(200);
    await incoming.consume(queue, (message) => {
      deliver(message.content.toString());
      incoming.ack(message);
    });
    return {
      send: (body) =>
        new Promise((resolve, reject) => {
          const confirmed = (error) => (error ? reject(error) : resolve());
          outgoing.sendToQueue(queue, Buffer.from(body), { persistent: true }, confirmed);
        }),
      async close() {
        await incoming.close();
        await Promise.all([producer.close(), consumer.close()]);
      },
    };
  },
};

function fail(error) {
  console.error(error);
  process.exit(1);
}

let sent = 0;
const arrived = new Set();

function deliver(body) {
  const number = Number(body.slice(0, 12));
  if (arrived.has(number)) fail(`message ${number} arrived twice`);
  arrived.add(number);
}

async function flow(client, ms) {
  const start = performance.now();
  const before = sent;
  const sender = async () => {
    while (performance.now() - start < ms) {
      if (sent - arrived.size > maxBacklog) await sleep(5);
      else await client.send(String(++sent).padStart(12, "0").padEnd(256));
    }
  };
  await Promise.all(Array.from({ length: senders }, sender));
  for (const end = performance.now() + patienceMs; arrived.size < sent; await sleep(1)) {
    if (performance.now() > end) fail("some messages did not arrive");
  }
  return { count: sent - before, seconds: (performance.now() - start) / 1000 };
}

const [system, url, queue] = process.argv.slice(2);
if (!queue || !Object.hasOwn(systems, system)) fail("give postern or rabbitmq, its URL and a queue");
const client = await systems[system](url, queue, deliver);
for await (const line of createInterface({ input: process.stdin })) {
  const [command, seconds] = line.split(" ");
  if (command !== "flow") fail(`${command} is not a command; write flow SECONDS`);
  console.log(JSON.stringify(await flow(client, Number(seconds) * 1000)));
}
await client.close();
