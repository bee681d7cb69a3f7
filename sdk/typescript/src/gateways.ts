import { Credential } from "./credential.js";
import { hasCode, messageOf, PosternError, problemIn } from "./errors.js";
import { parse, stringify } from "./json.js";
import { abortable, Linked, sleep } from "./signals.js";
import { directly, type Fetched, type Incoming, type Transport, viaFetch } from "./transport.js";

export interface Config {
  /** Gateways on the same database. The first is used until it fails. */
  urls: string[];
  /**
   * An API key or an OIDC token. A function is called at the first request, and
   * again whenever a gateway refuses what it returned.
   */
  key?: string | (() => string | Promise<string>);
  /** How long a call keeps trying after its first failure. The default is 30 s. */
  retry_ms?: number;
  /**
   * How long a gateway may take, beyond any wait that was asked for, before a
   * call that is safe to repeat goes to the next. The default is 30 s.
   */
  timeout_ms?: number;
  /** With false, each send and each settlement has a request of its own. By default, those that overlap share one. */
  merge?: boolean;
  /** Gets the failures that no call can throw. A handler's comes with its message. The default is console.error. */
  onError?: (error: unknown, message?: FailedMessage) => void;
}

/** The message on which a handler failed. */
export interface FailedMessage {
  source: string;
  id: string;
}

export interface Call {
  method?: string;
  headers?: HeadersInit;
  body?: string | ArrayBuffer;
  signal?: AbortSignal;
  /** Replaces the connection's, for each try. It also declares the call safe to repeat, and limits the pauses. */
  timeout_ms?: number;
  /** Replaces the connection's. */
  retry_ms?: number;
  /** Makes a conflict a refusal, unless an earlier try can be its cause. */
  deduplicated?: boolean;
  /** Stands in for the key. The target must have a query. */
  ticket?: Credential;
}

type Answer<In> = In & {
  /** An earlier try may have taken effect. */
  afterUnknown: boolean;
};

/** What the tries of one call have in common. */
interface Tries<In> {
  transport: Transport<In>;
  method: string;
  headers: Headers;
  /** They share an idempotency key. */
  keyed: boolean;
  repeatable: boolean;
  /** One that failed may have taken effect. */
  unknown: boolean;
}

// The gateway's limits on one call.
export const maxBatch = 1000;
export const maxWaitMs = 60_000;

export const firstPauseMs = 50;

const sendRoute = /^\/v1\/(transactions|(queues|topics)\/[^/]+\/(send|messages))(\?|$)/;
const settingsRoute = /^\/v1\/settings(\?|$)/;
const consumeRoute = /^\/v1\/(ack|nack|extend|[^?]+\/receive)$/;

/** Sends each request to the gateway in use, and moves on when that one fails. */
export class Gateways {
  readonly timeoutMs: number;
  readonly retryMs: number;
  readonly report: NonNullable<Config["onError"]>;
  readonly #config: Config;
  readonly #urls: string[];
  /** Is undefined unless the key is a function. */
  readonly #key: Credential | undefined;
  current = 0;

  constructor(config: Config) {
    this.#config = config;
    this.#urls = config.urls.map((url) => url.trim().replace(/\/+$/, ""));
    if (this.#urls.length === 0 || !this.#urls.every((url) => /^https?:\/\/[^/]/.test(url))) {
      throw new TypeError(`urls is ${stringify(config.urls)}; write it like ["http://localhost:7470"]`);
    }
    this.timeoutMs = config.timeout_ms ?? 30_000;
    this.retryMs = config.retry_ms ?? 30_000;
    this.report = config.onError ?? log;
    if (typeof config.key === "function") this.#key = new Credential(config.key, this.timeoutMs);
  }

  /** Leaves the gateway that was current, unless another call has done so. */
  leave(current: number): void {
    if (this.current === current) this.current++;
  }

  async post<Result>(path: string, request: unknown, call: Call = {}): Promise<Result> {
    return this.json(route(path), { ...call, method: "POST", body: stringify(request) });
  }

  async put(path: string, request: unknown, call: Call): Promise<void> {
    await this.json(route(path), { ...call, method: "PUT", body: stringify(request) });
  }

  async delete(path: string): Promise<void> {
    await this.json(route(path), { method: "DELETE" });
  }

  /** Makes a call whose body and response, if it has them, are JSON. It throws a refusal. */
  async json<Result>(target: string, call: Call = {}): Promise<Result> {
    const headers = call.body === undefined ? undefined : { "Content-Type": "application/json" };
    const { text } = accepted(await this.#exchange(target, { ...call, headers }, directly));
    return (text ? parse(text) : undefined) as Result;
  }

  /** Opens a stream of events. It throws a refusal. */
  async stream(target: string, call: Call): Promise<Response> {
    return toResponse(accepted(await this.#exchange(target, call, viaFetch)));
  }

  async fetch(target: string, call: Call): Promise<Response> {
    return toResponse(await this.#exchange(target, call, viaFetch));
  }

  /** Adds the key or the ticket, and renews one that is refused. */
  async #exchange<In extends Incoming>(target: string, call: Call, transport: Transport<In>): Promise<Answer<In>> {
    const { method = "GET", signal, ticket } = call;
    const headers = new Headers(call.headers);
    const keyed = method === "POST" && sendRoute.test(target);
    if (keyed && !headers.has("Idempotency-Key")) {
      headers.set("Idempotency-Key", crypto.getRandomValues(new Uint32Array(4)).join("-"));
    }
    // An apply may take long, and a repeat would not tell what the first try has changed.
    const idempotent = method !== "POST" && !(method === "PUT" && settingsRoute.test(target));
    const repeatable = call.timeout_ms !== undefined || keyed || idempotent || consumeRoute.test(target);
    const tries = { transport, method, headers, keyed, repeatable, unknown: false };
    const credential = ticket ?? this.#key;
    if (!credential) {
      const { key } = this.#config;
      if (key && typeof key === "string") headers.set("Authorization", `Bearer ${key.trim()}`);
      return conclusive(await this.#failOver(target, call, tries), tries);
    }

    for (let renewed = false; ; renewed = true) {
      const current = credential.get();
      const secret = await abortable(current, signal).catch((error) => {
        signal?.throwIfAborted();
        const detail = `cannot get a ${ticket ? "ticket" : "key"}: ${messageOf(error)}`;
        throw new PosternError({ code: unanswered(tries), detail }, error);
      });
      if (secret && !ticket) headers.set("Authorization", `Bearer ${secret}`);
      const start = performance.now();
      const withTicket = ticket ? `${target}&ticket=${encodeURIComponent(secret)}` : target;
      const answer = await this.#failOver(withTicket, call, tries);
      if (answer.status === 401) credential.forget(current);
      // A new key would not tell either: an Idempotency-Key is its caller's, and that may be another caller.
      if (conclusive(answer, tries).status !== 401) return answer;
      // A new one that was refused only after a while was good, and has expired during a wait.
      if (renewed && performance.now() - start < 1000) return answer;
    }
  }

  /** Tries the gateways in turn. */
  async #failOver<In extends Incoming>(target: string, call: Call, tries: Tries<In>): Promise<Answer<In>> {
    const { signal } = call;
    const longestPause = Math.min(Math.max(call.timeout_ms ?? 1000, firstPauseMs), 1000);
    let giveUp: number | undefined;
    for (let count = 1, pause = firstPauseMs; ; count++) {
      signal?.throwIfAborted();
      const current = this.current;
      const url = this.#urls[current % this.#urls.length] + target;
      const result = await this.#try(url, call, tries);
      if (!(result instanceof PosternError)) return result;
      signal?.throwIfAborted();
      this.leave(current);
      giveUp ??= performance.now() + (call.retry_ms ?? this.retryMs);
      tries.unknown ||= result.code === "outcome_unknown" && tries.method !== "GET";
      const allTried = count % this.#urls.length === 0;
      if ((tries.unknown && !tries.repeatable) || (allTried && performance.now() >= giveUp)) {
        throw new PosternError(
          { code: unanswered(tries), detail: result.message, status: result.status },
          result.cause,
        );
      }
      if (allTried) {
        await sleep((pause * (1 + Math.random())) / 2, signal);
        pause = Math.min(2 * pause, longestPause);
      }
    }
  }

  /** Returns a response that another gateway would not better, or else the failure. */
  async #try<In extends Incoming>(url: string, call: Call, tries: Tries<In>): Promise<Answer<In> | PosternError> {
    const { transport, method, headers, keyed, repeatable } = tries;
    const attempt = new Linked(call.signal);
    const timer = repeatable ? setTimeout(() => attempt.abort(), call.timeout_ms ?? this.timeoutMs) : undefined;
    let streaming = false;
    try {
      const incoming = await transport(url, { method, headers, body: call.body, signal: attempt.signal });
      const { status, text } = incoming;
      streaming = text === undefined;
      const problem = status < 300 ? undefined : problemIn(status, text ?? "");
      if (keyed && problem?.code === "conflict" && (tries.unknown || !call.deduplicated)) {
        return new PosternError({ code: "outcome_unknown", detail: problem.message }); // an earlier try may still be running
      }
      return hasCode(problem, "unavailable", "outcome_unknown")
        ? problem
        : { ...incoming, afterUnknown: tries.unknown };
    } catch (error) {
      const { origin } = new URL(url);
      return neverConnected(error)
        ? new PosternError({ code: "unavailable", detail: `cannot reach ${origin}; is a gateway running?` }, error)
        : new PosternError({ code: "outcome_unknown", detail: `no response came from ${origin}` }, error);
    } finally {
      clearTimeout(timer);
      if (!streaming) attempt.release();
    }
  }
}

function log(error: unknown, message?: FailedMessage): void {
  console.error(message ? `postern: the handler failed on ${message.id} of ${message.source}:` : "postern:", error);
}

/** The code of a call that no gateway has answered. */
function unanswered(tries: Tries<unknown>) {
  return tries.unknown ? "outcome_unknown" : "unavailable";
}

/** Throws if a response was lost, and the repeat may have been refused before its Idempotency-Key was looked up. */
function conclusive<In extends Incoming>(answer: Answer<In>, tries: Tries<In>): Answer<In> {
  const { status, text } = answer;
  if (!tries.keyed || !tries.unknown || (status < 500 && ![401, 403, 429].includes(status))) return answer;
  const problem = problemIn(status, text ?? "");
  const detail = `a response was lost, and the call was refused when it was repeated: ${problem.message}`;
  throw new PosternError({ code: "outcome_unknown", detail }, problem);
}

/** Throws a refusal. */
function accepted<In extends Incoming>(answer: Answer<In>): In {
  if (answer.status < 300) return answer;
  const problem = problemIn(answer.status, answer.text ?? "");
  problem.afterUnknown = answer.afterUnknown;
  throw problem;
}

function toResponse({ text, response }: Fetched): Response {
  return text === undefined ? response : new WholeResponse(text, response);
}

/** Only Node tells; a browser hides why a fetch failed. */
function neverConnected(error: unknown): boolean {
  const code = (error as { cause?: { code?: string } } | undefined)?.cause?.code;
  return ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"].includes(code ?? "");
}

/** A whole response, whose json keeps large integers. */
class WholeResponse extends Response {
  constructor(text: string, { status, statusText, headers }: Response) {
    super(text || null, { status, statusText, headers });
    // Without a length, openapi-fetch calls JSON.parse itself.
    if (!headers.has("Content-Length")) this.headers.set("Content-Length", String(new Blob([text]).size));
  }

  override async json() {
    return parse(await this.text());
  }
}

/** Returns the target for a path under /v1/. */
export function route(path: string, query?: URLSearchParams): string {
  const segments = path.split("/");
  // A URL would resolve these to some other route.
  if (segments.some((segment) => ["", ".", ".."].includes(segment))) {
    throw new PosternError({
      code: "invalid",
      detail: `${stringify(path)} is not a path; write it like queues/orders`,
    });
  }
  return `/v1/${segments.map(encodeURIComponent).join("/")}${query ? `?${query}` : ""}`;
}
