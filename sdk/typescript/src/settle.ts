import { PosternError } from "./errors.js";
import { type Gateways, maxBatch } from "./gateways.js";
import { Merger } from "./merge.js";
import type { Schemas } from "./message.js";

export type Nack = Omit<Schemas["NackRequest"], "receipts">;

/** What is done to some receipts. Calls with equal settlements can share a request. */
interface Settlement {
  verb: "ack" | "nack" | "extend";
  fields?: Nack | { lease_ms: number | undefined };
  /**
   * An extension waits for any transaction that has one of its receipts in
   * postern.ack, so this keeps it from holding up other sources.
   */
  source?: string;
  timeout_ms?: number;
}

/** Makes a connection's acks, nacks and lease extensions. */
export class Settler {
  /** Tells for each receipt whether its lease was lost. */
  readonly #merger: Merger<Settlement, boolean>;

  constructor(gateways: Gateways, merge: boolean) {
    const post = async ({ verb, fields, timeout_ms }: Settlement, receipts: string[]) => {
      const call = { timeout_ms, retry_ms: timeout_ms }; // by then the next extension has begun
      const { failed } = await gateways.post<Schemas["SettleResult"]>(verb, { ...fields, receipts }, call);
      const lost = new Set(lostIn(failed));
      return receipts.map((receipt) => lost.has(receipt));
    };
    this.#merger = new Merger(merge, post, () => true);
  }

  async ack(receipts: string[]): Promise<void> {
    const lost = await this.#settle({ verb: "ack" }, receipts);
    if (lost.length > 0) throw leaseLost(lost.length);
  }

  /** Ignores lost leases, whose messages are back already. */
  async nack(receipts: string[], how: Nack): Promise<void> {
    await this.#settle({ verb: "nack", fields: { ...how, reason: how.reason?.slice(0, 4000) } }, receipts);
  }

  /** Returns the receipts whose leases were lost. */
  extend(receipts: string[], source: string, lease_ms: number | undefined, timeout_ms: number): Promise<string[]> {
    return this.#settle({ verb: "extend", fields: { lease_ms }, source, timeout_ms }, receipts);
  }

  async #settle(settlement: Settlement, receipts: string[]): Promise<string[]> {
    const lost: string[] = [];
    for (let at = 0; at < receipts.length; at += maxBatch) {
      const chunk = receipts.slice(at, at + maxBatch);
      const results = await this.#merger.add(settlement, chunk);
      lost.push(...chunk.filter((_, index) => results[index]));
    }
    return lost;
  }
}

/** Leaves out the receipts that have acked their messages already, which is what a retry is told. */
export function lostIn(failures: Schemas["SettleFailure"][]): string[] {
  return failures.filter(({ code }) => code !== "gone").map(({ receipt }) => receipt);
}

export function leaseLost(count: number): PosternError {
  const detail = `${count} of the messages had been handed out again or removed, so their work may be repeated`;
  return new PosternError({ code: "lease_lost", detail });
}
