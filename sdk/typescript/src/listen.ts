import { curable } from "./errors.js";
import { type Gateways, maxWaitMs } from "./gateways.js";
import type { Keeper } from "./keeper.js";
import { ack, type ConsumerOptions, type Lease, Leaser, nack, release } from "./lease.js";
import type { Received } from "./message.js";
import { Linked, sleep } from "./signals.js";

/** Works on one message, whose lease is extended meanwhile. `lost` aborts if the lease is lost all the same. */
export type Handler = (message: Received, lost: AbortSignal) => unknown;

export interface ListenOptions extends ConsumerOptions {
  /** The most handlers that run at once. The default is 16. */
  concurrency?: number;
  /** Stops the listener. */
  signal?: AbortSignal;
}

export async function listen(
  gateways: Gateways,
  keeper: Keeper | undefined,
  source: string,
  handler: Handler,
  options: ListenOptions,
) {
  const { concurrency = 16 } = options;
  if (!Number.isInteger(concurrency) || concurrency < 1) {
    throw new RangeError(`the concurrency is ${concurrency}; it must be a whole number, at least 1`);
  }
  keeper?.life.signal.throwIfAborted();
  const stop = new Linked(options.signal);
  const { signal } = stop;
  const unwatch = keeper?.life.watch((reason) => stop.abort(reason));
  const attachment = keeper?.use(source);
  const leaser = new Leaser(gateways, keeper, source, options);
  const running = new Set<Promise<void>>();
  let slotFreed = () => {};
  const work = async (lease: Lease) => {
    const reason = await handle(gateways, lease, handler);
    const receipts = lease.drop();
    await (reason === undefined ? ack(gateways, receipts) : nack(gateways, receipts, { reason })).catch(
      gateways.report,
    );
  };
  try {
    while (!signal.aborted) {
      if (running.size === concurrency) {
        await new Promise<void>((resolve) => {
          slotFreed = resolve;
        });
        continue;
      }
      const leases = await leaser
        .take(attachment, { max: concurrency - running.size, wait_ms: maxWaitMs }, signal)
        .catch((error) => outlast(gateways, error, signal));
      if (signal.aborted) return await release(gateways, leases ?? []);
      for (const lease of leases ?? []) {
        const job = work(lease).finally(() => {
          running.delete(job);
          slotFreed();
        });
        running.add(job);
      }
    }
  } finally {
    stop.release();
    unwatch?.();
    await Promise.all(running);
    await attachment?.leave();
  }
}

/** Throws error unless it is worth trying again, or signal has aborted. */
export async function outlast(gateways: Gateways, error: unknown, signal?: AbortSignal): Promise<undefined> {
  if (signal?.aborted) return;
  if (!curable(error)) throw error;
  gateways.report(error);
  await sleep(1000, signal);
}

/** Returns the reason if handler fails. */
export async function handle(gateways: Gateways, lease: Lease, handler: Handler): Promise<string | undefined> {
  try {
    await handler(lease.message, lease.lost);
    return undefined;
  } catch (error) {
    gateways.report(error);
    return error instanceof Error ? error.message : String(error);
  }
}
