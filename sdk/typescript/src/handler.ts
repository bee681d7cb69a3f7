import { messageOf } from "./errors.js";
import type { Gateways } from "./gateways.js";
import type { Lease } from "./lease.js";
import type { Received } from "./message.js";
import type { Nack } from "./settle.js";

/** Works on one message, whose lease is extended meanwhile. `lost` aborts if the lease is lost all the same. */
export type Handler<Typed extends boolean = false> = (message: Received<Typed>, lost: AbortSignal) => unknown;

/** A handler throws this if its message can never work. The message is dead at once, with this reason. */
export class DeadLetter extends Error {
  override readonly name = "DeadLetter";

  constructor(reason = "the handler gave the message up", options?: ErrorOptions) {
    super(reason, options);
  }
}

/**
 * A handler throws this to have its message delivered again after a delay, in
 * place of the source's backoff. It counts towards max_deliveries.
 */
export class RetryAfter extends Error {
  override readonly name = "RetryAfter";
  readonly delay_ms: number;

  constructor(delay_ms: number, reason = "the handler asked to try again later", options?: ErrorOptions) {
    super(reason, options);
    this.delay_ms = Math.max(Math.ceil(delay_ms), 0);
  }
}

export interface Failure {
  nack: Nack;
  /** The handler said what becomes of the message. */
  chosen: boolean;
}

export async function handle(gateways: Gateways, lease: Lease, handler: Handler): Promise<Failure | undefined> {
  try {
    await handler(lease.message, lease.lost);
    return undefined;
  } catch (error) {
    gateways.report(error, { source: lease.source, id: lease.message.id });
    const choice = choiceIn(error);
    return { nack: { ...choice, reason: messageOf(error) }, chosen: choice !== undefined };
  }
}

/** Also looks among the error's causes, which may form a cycle. */
function choiceIn(error: unknown): Nack | undefined {
  const seen = new Set<Error>();
  for (let cause = error; cause instanceof Error && !seen.has(cause); cause = cause.cause) {
    if (cause instanceof DeadLetter) return { dead_letter: true };
    if (cause instanceof RetryAfter) return { delay_ms: cause.delay_ms };
    seen.add(cause);
  }
  return undefined;
}
