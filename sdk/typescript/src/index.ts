export type { components, paths } from "./api.gen.js";
export { Connection } from "./connection.js";
export { type ErrorCode, PosternError } from "./errors.js";
export type { Config } from "./gateways.js";
export type { ConsumerOptions } from "./lease.js";
export type { Handler, ListenOptions } from "./listen.js";
export type { Message, Property, Received, Sent } from "./message.js";
export type { Consumer, Mode, Session } from "./session.js";
export type { SubscribeOptions } from "./subscribe.js";
