/** One HTTP request. */
export interface Outgoing {
  method: string;
  headers: Headers;
  body: string | ArrayBuffer | undefined;
  signal: AbortSignal;
}

/** A response, with its whole body unless it is a stream. */
export interface Incoming {
  status: number;
  text?: string;
}

export interface Fetched extends Incoming {
  response: Response;
}

export type Transport<In> = (url: string, request: Outgoing) => Promise<In>;

export async function viaFetch(url: string, request: Outgoing): Promise<Fetched> {
  const response = await fetch(url, request);
  const { status } = response;
  if (response.headers.get("Content-Type") === "text/event-stream") return { status, response };
  // Reading it here makes a response that is cut short count as a failure.
  return { status, response, text: await response.text() };
}

/**
 * Is for a response that is no stream. Node's fetch takes several times the CPU of the dispatcher
 * under it, which has the application's proxy and TLS settings too, so this calls that where it can.
 */
export async function directly(url: string, request: Outgoing): Promise<Incoming> {
  const dispatcher = dispatcherOfFetch();
  const incoming = dispatcher && (await dispatch(dispatcher, new URL(url), request));
  const redirected = incoming && incoming.status >= 300 && incoming.status < 400;
  return incoming && !redirected ? incoming : viaFetch(url, request);
}

/** What is used of undici's Dispatcher. */
interface Dispatcher {
  dispatch(
    request: { origin: string; path: string; headers: Record<string, string> } & Pick<Outgoing, "method" | "body">,
    handler: {
      onConnect(abort: (reason: unknown) => void): void;
      onHeaders(status: number): boolean;
      onData(chunk: Uint8Array): boolean;
      onComplete(): void;
      onError(error: unknown): void;
    },
  ): void;
}

/** Node and the undici package share their dispatcher under this name, whose number is that of the interface. */
const globalDispatcher = Symbol.for("undici.globalDispatcher.1");

/** Returns nothing in a browser, or if the application has replaced Node's fetch, as mocks do. */
function dispatcherOfFetch(): Dispatcher | undefined {
  const dispatcher = (globalThis as { [globalDispatcher]?: Dispatcher })[globalDispatcher];
  return dispatcher && /internal\/deps\/undici|lazyUndici/.test(String(fetch)) ? dispatcher : undefined;
}

function dispatch(dispatcher: Dispatcher, url: URL, request: Outgoing): Promise<Incoming> {
  const { method, body, signal } = request;
  const headers = { "user-agent": "node", ...Object.fromEntries(request.headers) };
  return new Promise((resolve, reject) => {
    const chunks: Uint8Array[] = [];
    let status = 0;
    let abort: ((reason: unknown) => void) | undefined;
    signal.throwIfAborted();
    signal.addEventListener("abort", () => {
      reject(signal.reason);
      abort?.(signal.reason);
    });
    dispatcher.dispatch(
      { origin: url.origin, path: url.pathname + url.search, method, headers, body },
      {
        onConnect(abortRequest) {
          abort = abortRequest;
          if (signal.aborted) abort(signal.reason);
        },
        onHeaders(code) {
          status = code;
          return true;
        },
        onData: (chunk) => chunks.push(chunk) > 0,
        onComplete: () => resolve({ status, text: Buffer.concat(chunks).toString() }),
        onError: (cause) => reject(new TypeError("the request failed", { cause })), // as fetch does
      },
    );
  });
}
