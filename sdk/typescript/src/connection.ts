import createClient, { type Client } from "openapi-fetch";
import type { paths } from "./api.gen.js";
import { type Description, destinationRoute, type Settings } from "./destination.js";
import { hasCode, PosternError } from "./errors.js";
import { type Config, Gateways, route } from "./gateways.js";
import type { Handler } from "./handler.js";
import { stringify } from "./json.js";
import { Keeper, type OpenOptions } from "./keeper.js";
import { type ListenOptions, listen } from "./listen.js";
import { decode, encode, type Message, type Received, type Schemas, type Sent, type TypedOption } from "./message.js";
import { Sender, type SendOptions } from "./send.js";
import type { Services } from "./services.js";
import { type Mode, Session } from "./session.js";
import { Settler } from "./settle.js";
import { type SubscribeOptions, subscribe } from "./subscribe.js";

/**
 * Reaches destinations and sources by their paths, such as "queues/orders" and
 * "topics/prices/subscriptions/audit". Until open it holds nothing on the gateways, and needs no closing.
 */
export class Connection {
  /** The generated client of every route, with this connection's key and failover. */
  readonly api: Client<paths>;
  readonly #gateways: Gateways;
  readonly #services: Services;
  #keeper: Keeper | undefined;

  constructor(config: Config) {
    const gateways = new Gateways(config);
    const { merge = true } = config;
    this.#gateways = gateways;
    this.#services = { gateways, sender: new Sender(gateways, merge), settler: new Settler(gateways, merge) };
    const baseUrl = "http://gateway";
    this.api = createClient<paths>({
      baseUrl,
      bodySerializer: (body: unknown) =>
        body instanceof Uint8Array || typeof body === "string" ? body : stringify(body),
      fetch: async (request) => {
        const { method, headers, signal } = request;
        const body = method === "GET" || method === "HEAD" ? undefined : await request.arrayBuffer();
        return this.#gateways.fetch(request.url.slice(baseUrl.length), { method, headers, signal, body });
      },
    });
  }

  /**
   * Makes a connection on the gateways, and keeps it alive until close, and Node's process with it.
   * The listeners and sessions that start afterwards use it, so they can consume from an
   * exclusive source, and their messages come back soon if this process dies.
   *
   * If the connection is lost, onError is told and a new one takes its place, with the same
   * client ID. Listeners and receives carry on, running handlers lose their leases, and a
   * session that held messages fails its next acknowledge or commit.
   */
  async open(options: OpenOptions = {}): Promise<void> {
    const earlier = this.#keeper;
    if (earlier && !earlier.life.ended) {
      throw new PosternError({ code: "illegal_state", detail: "the connection is open already" });
    }
    const keeper = new Keeper(this.#gateways, options);
    this.#keeper = keeper;
    try {
      await keeper.open();
    } catch (error) {
      await keeper.close();
      if (this.#keeper === keeper) this.#keeper = earlier;
      throw error;
    }
  }

  /**
   * Ends what open made, with its listeners, sessions and temporary destinations. Their
   * unsettled messages are redelivered at once. It does not wait for running handlers;
   * to let those finish, stop listen first. Without open it does nothing.
   */
  async close(): Promise<void> {
    await this.#keeper?.close();
  }

  /** The id of the open connection, for routes that take one. It changes when a lost connection is replaced. */
  get id(): string | undefined {
    return this.#keeper?.id;
  }

  /** Creates the queue, topic or subscription at path, or changes the settings that are given. */
  async put<Path extends string>(path: Path, settings?: Settings<Path>): Promise<Description<Path>> {
    return this.#gateways.json(destinationRoute(path), { method: "PUT", body: stringify(settings ?? {}) });
  }

  /** Describes the queue, topic or subscription at path. */
  async get<Path extends string>(path: Path): Promise<Description<Path>> {
    return this.#gateways.json(destinationRoute(path));
  }

  /** Removes the queue, topic or subscription at path, with its messages. */
  async delete(path: string): Promise<void> {
    await this.#gateways.json(destinationRoute(path), { method: "DELETE" }).catch((error) => {
      // A try whose response was lost may have deleted it.
      if (!hasCode(error, "not_found") || !error.afterUnknown) throw error;
    });
  }

  /**
   * Creates a queue with a generated name, and returns its path. After open it ends with the
   * connection, which alone may consume from it. Without open it ends once it has been idle for a minute.
   */
  temporaryQueue(): Promise<string> {
    return this.#createTemporary("queues");
  }

  /** Is like temporaryQueue. */
  temporaryTopic(): Promise<string> {
    return this.#createTemporary("topics");
  }

  async #createTemporary(kind: string): Promise<string> {
    // A retry may leave a spare one, which nobody knows of and which ends by itself.
    const create = (connection?: string) =>
      this.#gateways.post<{ path: string }>(kind, { connection }, { timeout_ms: this.#gateways.timeoutMs });
    return (await (this.#keeper?.with(({ id }) => create(id)) ?? create())).path;
  }

  /**
   * Stores up to 1,000 messages, all or none. Its retries share an idempotency key, so they never
   * double one. Calls that overlap share requests, and each still succeeds or fails by itself.
   */
  send(destination: string, messages: Message | Message[], options?: SendOptions): Promise<Sent[]> {
    return this.#services.sender.send(destination, messages, options);
  }

  /**
   * Sends messages and returns the replies that come in time, which may be none.
   * It is not repeated once a gateway may have taken it.
   */
  async request<Typed extends boolean = false>(
    destination: string,
    messages: Message | Message[],
    options: Omit<Schemas["RepliesRequest"], "messages"> & TypedOption<Typed> & { signal?: AbortSignal } = {},
  ): Promise<Received<Typed>[]> {
    const { replies, wait_ms, typed, signal } = options;
    const target = route(`${destination}/request`, typed ? new URLSearchParams({ typed: "true" }) : undefined);
    const body = stringify({ messages: encode(messages), replies, wait_ms });
    const result = await this.#gateways.json<Schemas["RepliesResult"]>(target, { method: "POST", body, signal });
    return result.messages.map(decode<Typed>);
  }

  /** Sends reply to request's reply_to. Unless it has a correlation_id, it gets the request's, or else its id. */
  async reply(request: Received | Received<true>, reply: Message): Promise<void> {
    if (!request.reply_to) {
      throw new PosternError({ code: "invalid", detail: `${request.id} has no reply_to, so it cannot be replied to` });
    }
    const correlation_id = reply.correlation_id ?? request.correlation_id ?? request.id;
    await this.send(request.reply_to, { ...reply, correlation_id });
  }

  /**
   * Calls handler for each of a source's messages. It acks when handler finishes,
   * and nacks, with the source's backoff, when it throws. DeadLetter and RetryAfter
   * are errors that ask for something else.
   *
   * It outlasts any outage. When the signal aborts it lets running handlers finish,
   * releases the messages it has not begun, and resolves. It rejects if the gateway
   * refuses it, as when the source is deleted.
   *
   * After open it is attached to the source until it ends, and close stops it too.
   */
  listen<Typed extends boolean = false>(
    source: string,
    handler: Handler<Typed>,
    options?: ListenOptions<Typed>,
  ): Promise<void>;
  listen(source: string, handler: Handler, options: ListenOptions = {}): Promise<void> {
    return listen(this.#services, this.#keeper, source, handler, options);
  }

  /**
   * Yields a topic's messages from now on, with no acks and nothing stored. Once ready it
   * outlasts any outage, and resumes on any gateway with nothing missed or repeated, or else calls onGap.
   */
  subscribe<Typed extends boolean = false>(
    topic: string,
    options: SubscribeOptions<Typed> = {},
  ): AsyncGenerator<Received<Typed>, void> {
    return subscribe(this.#gateways, topic, options);
  }

  /** Yields a source's messages without consuming them. */
  async *browse<Typed extends boolean = false>(
    source: string,
    options: { state?: Schemas["UnfinishedState"]; selector?: string } & TypedOption<Typed> = {},
  ): AsyncGenerator<Received<Typed>, void> {
    const { state = "ready", selector, typed } = options;
    const query = new URLSearchParams(selector ? { state, selector } : { state });
    if (typed) query.set("typed", "true");
    for (;;) {
      const page = await this.#gateways.json<Schemas["MessagePage"]>(route(`${source}/messages`, query));
      yield* page.items.map(decode<Typed>);
      if (!page.next) return;
      query.set("after", page.next);
    }
  }

  /** Starts a session. It contacts no gateway. */
  session(mode: Mode = "auto"): Session {
    return new Session(this.#services, this.#keeper, mode);
  }
}
