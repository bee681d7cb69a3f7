// What the shared scenarios cannot say. The Go test in ../../conformance starts a gateway and runs this.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { type TestContext, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type Config, Connection, type Received, stopExtending } from "../src/index.js";

const timeout = 120_000;
let queues = 0;

/** `calls` gives the bodies of the requests to a route so far, and `requests` the number of messages in each send. */
async function connect(t: TestContext, config: Partial<Config> = {}) {
  const postern = new Connection({ urls: [process.env.POSTERN_URL ?? ""], ...config });
  const { path } = await postern.put(`queues/q${++queues}`);
  const bodies = new Map<string | undefined, ReturnType<typeof JSON.parse>[]>();
  const calls = (route: string | undefined) => bodies.get(route) ?? [];
  const original = fetch;
  t.mock.method(globalThis, "fetch", (url: string, init: RequestInit) => {
    const route = url.split("/").at(-1);
    if (typeof init.body === "string") bodies.set(route, [...calls(route), JSON.parse(init.body)]);
    return original(url, init);
  });
  return { postern, path, calls, requests: () => calls("send").map(({ messages }) => messages.length) };
}

const times = <Item>(length: number, make: (index: number) => Item) => Array.from({ length }, (_, at) => make(at));

async function all<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const collected = [];
  for await (const item of items) collected.push(item);
  return collected;
}

test("a lone send goes at once, and a request has at most 1,000 messages", { timeout }, async (t) => {
  const { postern, path, requests } = await connect(t);
  const first = postern.send(path, {});
  assert.deepEqual(requests(), [1]);
  await Promise.all([first, ...times(1100, () => postern.send(path, {}))]);
  assert.deepEqual(requests(), [1, 1000, 100]);
});

test("a request has at most 512 KiB, and a larger call goes alone", { timeout }, async (t) => {
  const { postern, path, requests } = await connect(t);
  const sends = [1, 100, 100, 100, 300].map((size) => postern.send(path, { body: "é".repeat(size << 10) }));
  assert.deepEqual(requests(), [1, 1]);
  await Promise.all(sends);
  assert.deepEqual(requests(), [1, 1, 2, 1]);
});

test("callers who send again at once gather in one request", { timeout }, async (t) => {
  const { postern, path, requests } = await connect(t);
  const thrice = async () => {
    for (let left = 3; left > 0; left--) await postern.send(path, {});
  };
  await Promise.all(times(20, thrice));
  assert.deepEqual(requests(), [1, 20, 20, 19]);
});

test("sends with a dedup_id have requests of their own", { timeout }, async (t) => {
  const { postern, path, requests } = await connect(t);
  await Promise.all(times(6, (at) => postern.send(path, at % 2 ? { dedup_id: `${at}` } : {})));
  assert.deepEqual(requests(), [1, 1, 2, 2]);
});

test("without merging each send is a request", { timeout }, async (t) => {
  const { postern, path, requests } = await connect(t, { merge: false });
  await Promise.all(times(3, () => postern.send(path, {})));
  assert.deepEqual(requests(), [1, 1, 1]);
});

test("a send that is aborted while it waits is never made", { timeout }, async (t) => {
  const { postern, path } = await connect(t);
  const impatient = new AbortController();
  const first = postern.send(path, { body: "first" });
  const aborted = postern.send(path, { body: "aborted" }, { signal: impatient.signal });
  const last = postern.send(path, { body: "last" });
  impatient.abort(new Error("no time"));
  await Promise.all([first, assert.rejects(aborted, /no time/), last]);
  const bodies = (await all(postern.browse(path))).map(({ body }) => body);
  assert.deepEqual(bodies, ["first", "last"]);
});

test("a handler that blocks the event loop gives up what was fetched ahead", { timeout }, async (t) => {
  const { postern, path, calls } = await connect(t);
  const messages = times(1000, () => ({}));
  await Promise.all(times(3, () => postern.send(path, messages)));
  const stop = new AbortController();
  t.after(() => stop.abort());
  let blocked = 0;
  const handler = () => {
    if (calls("nack").length > 0) return stop.abort();
    if (calls("receive").at(-1)?.max < 20) return;
    blocked++;
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 101);
  };
  await postern.listen(path, handler, { concurrency: 2, signal: stop.signal });
  assert.equal(calls("nack")[0].release, true);
  assert.ok(blocked <= 2, `${blocked} handlers blocked`);
});

test("a key function that hangs fails the call, and is called again", { timeout }, async (t) => {
  const { path } = await connect(t);
  let calls = 0;
  const key = () => (++calls === 1 ? new Promise<string>(() => {}) : "");
  const postern = new Connection({ urls: [process.env.POSTERN_URL ?? ""], key, timeout_ms: 500 });
  await assert.rejects(postern.get(path), { code: "unavailable", message: /cannot get a key/ });
  assert.equal((await postern.get(path)).path, path);
});

test("the application's dispatcher carries the requests, without fetch", { timeout }, async (t) => {
  const postern = new Connection({ urls: [process.env.POSTERN_URL ?? ""] });
  const { path } = await postern.put("queues/dispatched");
  const dispatcher: { dispatch(request: { headers: object }): void } = Reflect.get(
    globalThis,
    Symbol.for("undici.globalDispatcher.1"),
  );
  const { mock } = t.mock.method(dispatcher, "dispatch");
  await postern.send(path, {});
  const names = mock.calls.map((call) => Object.keys(call.arguments[0].headers).sort());
  assert.deepEqual(names, [["content-type", "idempotency-key", "user-agent"]]);
});

test("a proxy's prefix is kept, and its redirect is followed", { timeout }, async (t) => {
  const proxy = createServer(({ url = "" }, response) => {
    const location = process.env.POSTERN_URL + url.slice("/prefix".length);
    response.writeHead(307, { location, connection: "close" }).end();
  }).listen(0, "127.0.0.1");
  t.after(() => proxy.close());
  await once(proxy, "listening");
  const postern = new Connection({ urls: [`http://127.0.0.1:${(proxy.address() as AddressInfo).port}/prefix`] });
  const { path } = await postern.put("queues/redirected");
  await postern.send(path, {});
  assert.equal((await postern.get("queues/redirected")).counts.ready, 1);
});

test("every way to receive can give typed properties", { timeout }, async (t) => {
  const { postern, path } = await connect(t);
  const properties = { table: { short: 4 } };
  const stop = new AbortController();
  const seen: Received<true>[] = [];
  await postern.put("topics/typed");
  const onReady = () => postern.send("topics/typed", { properties });
  for await (const message of postern.subscribe("topics/typed", { typed: true, onReady })) {
    seen.push(message);
    break;
  }
  const listening = postern.listen(
    path,
    async (message) => {
      seen.push(message, ...(await all(postern.browse(path, { state: "leased", typed: true }))));
      await postern.reply(message, { properties: message.properties });
      stop.abort();
    },
    { typed: true, signal: stop.signal },
  );
  seen.push(...(await postern.request(path, { properties }, { typed: true })));
  await listening;
  assert.deepEqual(
    seen.map((message) => message.properties),
    times(4, () => properties),
  );
});

test("stopExtending leaves a receipt out of the extensions", { timeout }, async (t) => {
  const { postern, path, calls } = await connect(t);
  await postern.send(path, [{}, {}]);
  const session = postern.session("client");
  t.after(() => session.close());
  const consumer = session.consumer(path, { lease_ms: 1500 });
  const [stopped, kept] = [await consumer.receive(), await consumer.receive()];
  stopExtending(stopped);
  const before = calls("extend").length;
  while (calls("extend").length === before) await sleep(10);
  assert.deepEqual(calls("extend").at(-1).receipts, [kept.receipt]);
});

test("only integers that a number would round become bigints", { timeout }, async (t) => {
  const { postern, path } = await connect(t);
  const text = '\\":9007199254740993,\\';
  const body = [-(2n ** 53n), text, 2 ** 53 - 1, 0.1234567890123456, 1e300, { [text]: [10n ** 30n] }, null];
  await postern.send(path, [{ body }, { body: '"'.repeat(4 << 20) }, { body: 2n ** 64n }]);
  const [first, , last] = await all(postern.browse(path));
  assert.deepEqual([first?.body, last?.body], [body, 2n ** 64n]);
});

test("a handler may throw what cannot be made a string", { timeout }, async (t) => {
  const { postern, path, calls } = await connect(t, { onError() {} });
  await postern.send(path, { body: { toString: 1 } });
  const stop = new AbortController();
  const handler = ({ body }: Received) => {
    stop.abort();
    throw body;
  };
  await postern.listen(path, handler, { signal: stop.signal });
  assert.equal(calls("nack").length, 1);
});

test("many listeners can share a signal without a warning from Node", { timeout }, async (t) => {
  const { postern, path } = await connect(t);
  const { mock } = t.mock.method(process, "emitWarning");
  const stop = new AbortController();
  const listeners = times(20, () => postern.listen(path, () => {}, { signal: stop.signal }));
  stop.abort();
  await Promise.all(listeners);
  assert.equal(mock.callCount(), 0);
});
