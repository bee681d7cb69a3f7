import { curable } from "./errors.js";
import { type Gateways, maxWaitMs } from "./gateways.js";
import type { Handler } from "./handler.js";
import type { Keeper } from "./keeper.js";
import { type ConsumerOptions, Leaser, release } from "./lease.js";
import { Pool } from "./pool.js";
import type { Services } from "./services.js";
import { Linked, sleep } from "./signals.js";

/** Limits a receive that carries acks, since only its response shows that they arrived. */
const ackingWaitMs = 1000;

export interface ListenOptions<Typed extends boolean = false> extends ConsumerOptions<Typed> {
  /** The most handlers that run at once. The default is 16. */
  concurrency?: number;
  /** Stops the listener. */
  signal?: AbortSignal;
}

export async function listen(
  services: Services,
  keeper: Keeper | undefined,
  source: string,
  handler: Handler,
  options: ListenOptions<boolean>,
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
  const leaser = new Leaser(services, keeper, source, options);
  const pool = new Pool(services, handler, concurrency, signal);
  try {
    for (;;) {
      const { max, ack } = await pool.room();
      if (signal.aborted) return pool.ack(ack);
      const want = ack.length > 0 ? { max, ack, wait_ms: ackingWaitMs } : { max, wait_ms: maxWaitMs };
      const leases = await leaser.take(attachment, want, signal).catch((error) => {
        pool.ack(ack);
        return outlast(services.gateways, error, signal);
      });
      if (signal.aborted) return await release(services, leases ?? []);
      pool.start(leases ?? []);
    }
  } finally {
    stop.release();
    unwatch?.();
    await pool.join();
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
