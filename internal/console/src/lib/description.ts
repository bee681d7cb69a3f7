import { may, mayUnder } from "./access";
import { call } from "./api";
import { live, useLoad } from "./load";

/** Follows the JSON of a queue, topic or subscription. It is null for a caller who may use it and not look at it. */
export function useDescription(path: string) {
  const blind = !may(path, "browse") && mayUnder(path, "send", "consume", "manage", "browse");
  return useLoad(async (signal) => (blind ? null : (await call("GET", path, { signal })).text), [path, blind], live);
}
