// Moves messages through a gateway with the client that @hey-api/openapi-ts generates.
import assert from "node:assert/strict";
import { ack, getQueue, putQueue, receiveFromQueue, sendRawToQueue, sendToQueue, streamQueue } from "./generated/typescript";
import { client } from "./generated/typescript/client.gen";

client.setConfig({ baseUrl: process.argv[2] });
const call = { path: { queue: "typescript" }, throwOnError: true } as const;

await putQueue(call);
await sendToQueue({ ...call, body: { messages: [{ body: { item: "pizza" }, properties: { qty: 2 } }] } });
await sendRawToQueue({ ...call, body: new Blob([new Uint8Array([0, 255])]), query: { priority: 1 } });

const { data: batch } = await receiveFromQueue({ ...call, body: { wait_ms: 10_000 } });
const [first] = batch.messages;
assert.deepEqual([first.body, first.properties], [{ item: "pizza" }, { qty: 2 }]);

const receipts = [first.receipt ?? ""];
const stop = new AbortController();
const { stream } = await streamQueue({ ...call, signal: stop.signal, sseMaxRetryAttempts: 1 });
for await (const data of stream) {
  if ("body_type" in data) {
    assert.deepEqual([data.body_type, data.body, data.content_type], ["bytes", "AP8=", "application/octet-stream"]);
    receipts.push(data.receipt ?? "");
    break;
  }
}
stop.abort();

assert.deepEqual((await ack({ throwOnError: true, body: { receipts } })).data, { settled: 2, failed: [] });
assert.deepEqual((await getQueue(call)).data.counts, { ready: 0, scheduled: 0, leased: 0, dead: 0 });
