import { hasCode, PosternError, problemIn } from "./errors.js";
import { parse, stringify } from "./json.js";
import { Linked, sleep } from "./signals.js";

export interface Config {
  /** Gateways on the same database. The first is used until it fails. */
  urls: string[];
  /** An API key or an OIDC token. */
  key?: string;
  /** How long a call keeps trying after its first failure. The default is 30 s. */
  retry_ms?: number;
  /**
   * How long a gateway may take, beyond any wait that was asked for, before a
   * call that is safe to repeat goes to the next. The default is 30 s.
   */
  timeout_ms?: number;
  /** Gets the failures that no call can throw, such as a handler's. The default is console.error. */
  onError?: (error: unknown) => void;
}

export interface Call {
  method?: string;
  headers?: HeadersInit;
  body?: string | ArrayBuffer;
  signal?: AbortSignal;
  /** Replaces the connection's, for each try. It also declares the call safe to repeat, and limits the pauses. */
  timeout_ms?: number;
}

// The gateway's limits on one call.
export const maxBatch = 1000;
export const maxWaitMs = 60_000;

const firstPauseMs = 50;

const sendRoute = /^\/v1\/(transactions|(queues|topics)\/[^/]+\/(send|messages))(\?|$)/;
const consumeRoute = /^\/v1\/(ack|nack|extend|[^?]+\/receive)$/;

/** Sends each request to the gateway in use, and moves on when that one fails. */
export class Gateways {
  readonly timeoutMs: number;
  readonly report: (error: unknown) => void;
  readonly #config: Config;
  readonly #urls: string[];
  current = 0;

  constructor(config: Config) {
    this.#config = config;
    this.#urls = config.urls.map((url) => url.trim().replace(/\/+$/, ""));
    if (this.#urls.length === 0 || !this.#urls.every((url) => /^https?:\/\/[^/]/.test(url))) {
      throw new TypeError(`urls is ${stringify(config.urls)}; write it like ["http://localhost:7470"]`);
    }
    this.timeoutMs = config.timeout_ms ?? 30_000;
    this.report = config.onError ?? ((error) => console.error("postern:", error));
  }

  /** Leaves the gateway that was current, unless another call has done so. */
  leave(current: number): void {
    if (this.current === current) this.current++;
  }

  async post<Result>(path: string, request: unknown, call: Call = {}): Promise<Result> {
    return (await this.open(route(path), { ...call, method: "POST", ...asJSON(request) })).json();
  }

  async put(path: string, request: unknown, call: Call): Promise<void> {
    await this.open(route(path), { ...call, method: "PUT", ...asJSON(request) });
  }

  async delete(path: string): Promise<void> {
    await this.open(route(path), { method: "DELETE" });
  }

  /** Is fetch, but throws a refusal. */
  async open(target: string, call: Call = {}): Promise<Response> {
    const response = await this.fetch(target, call);
    if (!response.ok) throw problemIn(response.status, await response.text());
    return response;
  }

  async fetch(target: string, call: Call): Promise<Response> {
    const { method = "GET", signal } = call;
    const headers = new Headers(call.headers);
    const keyed = method === "POST" && sendRoute.test(target);
    if (keyed && !headers.has("Idempotency-Key")) {
      headers.set("Idempotency-Key", crypto.getRandomValues(new Uint32Array(4)).join("-"));
    }
    if (this.#config.key) headers.set("Authorization", `Bearer ${this.#config.key.trim()}`);
    const repeatable = call.timeout_ms !== undefined || keyed || method !== "POST" || consumeRoute.test(target);
    const longestPause = Math.min(Math.max(call.timeout_ms ?? 1000, firstPauseMs), 1000);

    let giveUp: number | undefined;
    let unknown = false;
    for (let tries = 1, pause = firstPauseMs; ; tries++) {
      signal?.throwIfAborted();
      const current = this.current;
      const url = this.#urls[current % this.#urls.length] + target;
      const result = await this.#try(url, { ...call, method, headers }, repeatable, keyed);
      if (result instanceof Response) return result;
      signal?.throwIfAborted();
      this.leave(current);
      giveUp ??= performance.now() + (this.#config.retry_ms ?? 30_000);
      unknown ||= result.code === "outcome_unknown" && method !== "GET";
      const allTried = tries % this.#urls.length === 0;
      if ((unknown && !repeatable) || (allTried && performance.now() >= giveUp)) {
        const code = unknown ? "outcome_unknown" : "unavailable";
        throw new PosternError({ code, detail: result.message, status: result.status }, result.cause);
      }
      if (allTried) {
        await sleep((pause * (1 + Math.random())) / 2, signal);
        pause = Math.min(2 * pause, longestPause);
      }
    }
  }

  /** Returns a response that another gateway would not better, or else the failure. */
  async #try(url: string, call: Call, repeatable: boolean, keyed: boolean): Promise<Response | PosternError> {
    const attempt = new Linked(call.signal);
    const timer = repeatable ? setTimeout(() => attempt.abort(), call.timeout_ms ?? this.timeoutMs) : undefined;
    let streaming = false;
    try {
      const response = await fetch(url, { ...call, signal: attempt.signal });
      streaming = response.headers.get("Content-Type") === "text/event-stream";
      if (streaming) return response;
      // Reading it here makes a response that is cut short count as a failure.
      const text = await response.text();
      const problem = response.ok ? undefined : problemIn(response.status, text);
      if (keyed && problem?.code === "conflict") {
        return new PosternError({ code: "outcome_unknown", detail: problem.message }); // an earlier try is still running
      }
      return hasCode(problem, "unavailable", "outcome_unknown") ? problem : new WholeResponse(text, response);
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

function asJSON(request: unknown): Call {
  return { headers: { "Content-Type": "application/json" }, body: stringify(request) };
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
