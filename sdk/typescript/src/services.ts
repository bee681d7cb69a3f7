import type { Gateways } from "./gateways.js";
import type { Sender } from "./send.js";
import type { Settler } from "./settle.js";

/** What a connection shares with its listeners and sessions, so that their calls can share requests. */
export interface Services {
  gateways: Gateways;
  sender: Sender;
  settler: Settler;
}
