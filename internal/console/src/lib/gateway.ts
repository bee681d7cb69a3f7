// One small request, repeated on every screen, tells who the caller is and whether the gateway is there.
import { caller } from "./access";
import { get, type Schemas } from "./api";
import { live, reload, sleep } from "./load";
import { session } from "./session";
import { Store } from "./store";

/** Set while the gateway does not serve the console. */
export const outage = new Store<{ error: Error; lastHeard?: number } | undefined>(undefined);

const patienceSeconds = 6;

let lastHeard: number | undefined;

async function ask() {
  const asked = session.get();
  if (asked.locked) return outage.set(undefined);
  try {
    const who = await get<Schemas["Caller"]>("caller", { seconds: patienceSeconds });
    if (session.get() !== asked) return;
    lastHeard = Date.now();
    if (JSON.stringify(who) !== JSON.stringify(caller.get())) caller.set(who);
    if (outage.get()) reload();
    outage.set(undefined);
  } catch (error) {
    if (session.get() === asked) outage.set({ error: error as Error, lastHeard });
  }
}

export async function watchGateway() {
  session.subscribe(ask);
  for (;;) {
    await ask();
    await sleep(live);
    while (document.hidden) await sleep(500);
  }
}
