// Prints each message of the stream at a URL, as a page would read it: with a
// plain EventSource and no acking code.
import { EventSource } from "eventsource";

const source = new EventSource(process.argv[2]);
source.onmessage = (event) => console.log(event.data);
source.addEventListener("ready", () => console.log('{"ready": true}'));
source.addEventListener("gap", () => console.error("the stream said gap"));
source.onerror = (event) => {
  if (source.readyState === EventSource.CLOSED) {
    console.error("EventSource gave up:", event.message);
    process.exit(1);
  }
};
