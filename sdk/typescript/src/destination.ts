import { PosternError } from "./errors.js";
import { route } from "./gateways.js";
import { stringify } from "./json.js";
import type { Schemas } from "./message.js";

type Kind<Path extends string> = Path extends `queues/${string}`
  ? "Queue"
  : Path extends `topics/${string}/subscriptions/${string}`
    ? "Subscription"
    : Path extends `topics/${string}`
      ? "Topic"
      : "Queue" | "Subscription" | "Topic";

/** What can be set on the queue, topic or subscription at a path. */
export type Settings<Path extends string = string> = Schemas[`${Kind<Path>}Settings`];

/** The settings and counts of the queue, topic or subscription at a path. */
export type Description<Path extends string = string> = Schemas[Kind<Path>];

/** Is route, but for the path of a queue, a topic or a subscription and no other. */
export function destinationRoute(path: string): string {
  if (!/^(queues\/[^/]+|topics\/[^/]+(\/subscriptions\/[^/]+)?)$/.test(path)) {
    const detail = `${stringify(path)} is not a path; write queues/NAME, topics/NAME or topics/NAME/subscriptions/NAME`;
    throw new PosternError({ code: "invalid", detail });
  }
  return route(path);
}
