// Carries out the steps of ../../conformance/scenarios.json, which the Go test
// there sends as lines of JSON. It judges nothing: each line out says what happened.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import {
  type ClosableConsumer,
  Connection,
  DeadLetter,
  type FailedMessage,
  type Handler,
  type Message,
  type Mode,
  PosternError,
  type Received,
  RetryAfter,
  type Session,
  type Settings,
} from "../src/index.js";

interface Step {
  do: string;
  session?: string;
  mode?: Mode;
  path: string;
  bodies?: string[];
  selector?: string;
  wait_ms?: number;
  work_ms?: number;
  concurrency?: number;
  replies?: number;
  connection?: string;
  consumer?: string;
  client_id?: string;
  timeout_ms?: number;
  group?: string;
  dedup?: boolean;
  settings?: Settings;
}

const connections = new Map<string | undefined, Connection>();
const consumers = new Map<string | undefined, ClosableConsumer>();
const stops = new Map<string | undefined, AbortController>();
/** The codes and the message ids that onError has been given. */
const reported = new Set<string | undefined>();
let key: string | undefined;
let keyCalls = 0;
const sessions = new Map<string | undefined, Session>();
const heard: string[] = [];
const receipts = new Map<string | undefined, string | undefined>();
const listeners: Promise<unknown>[] = [];
let running = 0;
let mostAtOnce = 0;
let openGate = () => {};
const gate = new Promise<void>((resolve) => {
  openGate = resolve;
});

const name = (m: Received) => (m.body_type === "object" ? m.body_type : `${m.body}`);
const label = (m: Received) => (m.redelivered ? `${name(m)}#${m.delivery_count}` : name(m));

function named<Value>(all: Map<string | undefined, Value>, name: string | undefined, make: () => Value): Value {
  if (!all.has(name)) all.set(name, make());
  return all.get(name) as Value;
}

function onError(error: unknown, message?: FailedMessage): void {
  if (error instanceof PosternError) reported.add(error.code);
  if (message) reported.add(message.id);
}

async function fetchKey(): Promise<string> {
  keyCalls++;
  return key ?? "";
}

function errorName(error: unknown): string {
  return error instanceof PosternError ? `${error.rolledBack ? "rolled_back " : ""}${error.code}` : `${error}`;
}

function handler(connection: Connection, step: Step): Handler {
  return async (message, lost) => {
    heard.push((step.connection ? `${step.connection}: ` : "") + label(message));
    mostAtOnce = Math.max(mostAtOnce, ++running);
    try {
      const body = name(message);
      receipts.set(body, message.receipt);
      await sleep(step.work_ms ?? 0);
      if (body.startsWith("hold")) await gate;
      if (body === "until lost") {
        await new Promise((resolve) => lost.addEventListener("abort", resolve));
        heard.push("lost");
      }
      if (body === "fail" && !message.redelivered) throw new Error("it failed");
      if (body === "dead") throw new DeadLetter("it can never work");
      if (body === "retry" && !message.redelivered) throw new Error("wrapped", { cause: new RetryAfter(1000) });
      if (body === "panic" && !message.redelivered) throw "it panicked";
      if (message.reply_to) await connection.reply(message, { body: `re ${body}` });
    } finally {
      running--;
    }
  };
}

/** Returns the message's id, or what went wrong. */
async function sendOne(connection: Connection, path: string, message: Message): Promise<string | undefined> {
  const signal = message.body === "impatient" ? AbortSignal.timeout(50) : undefined;
  try {
    const [sent] = await connection.send(path, message.body === "bad" ? { ...message, priority: 99 } : message, {
      signal,
    });
    return sent?.id;
  } catch (error) {
    return error === signal?.reason ? "cancelled" : errorName(error);
  }
}

/** Sends a value of each kind, and names those that come back unchanged. */
async function roundTrip(connection: Connection, path: string): Promise<string[]> {
  const properties = { long: 2n ** 63n - 1n, small: -7, double: 1e19, text: "é\n", flag: true };
  const bytes = new Uint8Array(8 << 20).map((_, at) => at);
  const bodies = { none: undefined, text: "a\0é<", bytes, object: { id: 2n ** 53n + 1n, list: [1.5, "x"] } };
  const consumer = connection.session().consumer(path);
  const expires_at = "2100-01-01T00:00:00Z";
  const origin = { id: "ID:elsewhere" };
  const unchanged = [];
  for (const [kind, body] of Object.entries(bodies)) {
    const [sent] = await connection.send(path, { body, properties, priority: 0, expires_at, origin });
    const stored = await connection.api.GET("/v1/messages/{id}", { params: { path: { id: sent?.id ?? "" } } });
    const m = await consumer.receive();
    const got = [
      m.body_type,
      m.body,
      m.properties,
      m.priority,
      stored.data?.properties,
      m.origin,
      Date.parse(m.expires_at ?? ""),
    ];
    if (isDeepStrictEqual(got, [kind, body, properties, 0, properties, origin, Date.parse(expires_at)]))
      unchanged.push(kind);
  }
  return unchanged;
}

async function run(step: Step): Promise<unknown> {
  if (step.do === "key") {
    key = step.bodies?.[0];
    return;
  }
  const { path, selector, wait_ms } = step;
  const session = sessions.get(step.session) as Session;
  const messages = (step.bodies ?? []).map((body) => ({
    body,
    properties: { name: body },
    group_id: step.group,
    dedup_id: step.dedup ? body : undefined,
  }));
  const config = { urls: process.argv.slice(2), retry_ms: 2000, timeout_ms: 5000, onError, key: key && fetchKey };
  const connection = named(connections, step.connection, () => new Connection(config));
  const stop = named(stops, step.connection, () => new AbortController());
  switch (step.do) {
    case "connect":
      return connection.open({ timeout_ms: step.timeout_ms, client_id: step.client_id });
    case "disconnect":
      return connection.close();
    case "id":
      return [connection.id ?? ""];
    case "receipt":
      return [receipts.get(step.bodies?.[0])];
    case "reported_loss":
      return [String(reported.has("connection_lost"))];
    case "reported":
      return [String(reported.has(step.bodies?.[0]))];
    case "key_calls":
      return [String(keyCalls)];
    case "put":
      return connection.put(path, step.settings);
    case "get": {
      const described = await connection.get(path);
      return "lease_ms" in described ? [described.path, String(described.lease_ms)] : [described.path];
    }
    case "delete":
      return connection.delete(path);
    case "apply_nothing":
      return connection.api.PUT("/v1/settings", { body: {} });
    case "send_each":
      return Promise.all(messages.map((message) => sendOne(connection, path, message)));
    case "relay_typed": {
      const { properties } = await connection.session().consumer(path, { typed: true }).receive();
      return void (await connection.send(path, { body: "relayed", properties }));
    }
    case "temporary_queue":
      return [await connection.temporaryQueue()];
    case "temporary_topic":
      return [await connection.temporaryTopic()];
    case "close_consumer":
      return consumers.get(step.consumer)?.close();
    case "open":
      return sessions.set(step.session, connection.session(step.mode));
    case "send":
      return void (await (session ?? connection).send(path, messages));
    case "receive": {
      const make = () => session.consumer(path, { selector });
      const consumer = step.consumer ? named(consumers, step.consumer, make) : make();
      if (wait_ms === undefined) return [label(await consumer.receive())];
      const message = await (wait_ms === 0 ? consumer.receiveNoWait() : consumer.receiveTimeout(wait_ms));
      return message && [label(message)];
    }
    case "acknowledge":
    case "recover":
    case "commit":
    case "rollback":
    case "close":
      return void (await session[step.do]());
    case "listen":
      return listeners.push(
        (session
          ? session.consumer(path).listen(handler(connection, step), stop.signal)
          : connection.listen(path, handler(connection, step), { concurrency: step.concurrency, signal: stop.signal })
        ).catch((error) => heard.push(error.code)),
      );
    case "subscribe":
      return new Promise<void>((onReady, reject) => {
        const collect = async () => {
          const options = { selector, onReady, onGap: () => heard.push("gap"), signal: stop.signal };
          for await (const message of connection.subscribe(path, options)) heard.push(label(message));
        };
        listeners.push(collect().catch(reject));
      });
    case "heard":
      return heard;
    case "most_at_once":
      return [String(mostAtOnce)];
    case "open_gate":
      return openGate();
    case "stop":
      stop.abort();
      return stops.delete(step.connection);
    case "join":
      return void (await Promise.all(listeners));
    case "request":
      return (await connection.request(path, messages, { replies: step.replies, wait_ms })).map(label).sort();
    case "browse": {
      const labels = [];
      for await (const message of connection.browse(path, { selector })) labels.push(label(message));
      return labels;
    }
    case "round_trip":
      return roundTrip(connection, path);
  }
  throw new Error(`unknown step ${step.do}`);
}

for await (const line of createInterface({ input: process.stdin })) {
  try {
    const got = await run(JSON.parse(line));
    console.log(JSON.stringify({ got: Array.isArray(got) ? got : [] }));
  } catch (error) {
    console.log(JSON.stringify({ error: errorName(error) }));
  }
}
