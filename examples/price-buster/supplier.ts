import { setTimeout as sleep } from "node:timers/promises";
import { Connection } from "postern-client";

const postern = new Connection({ urls: process.argv.slice(2) });

console.log("listening");
await postern.listen("topics/quotes/subscriptions/typescript", async (request) => {
  await sleep(600); // looking up request.body
  await postern.reply(request, {
    body: { supplier: "typescript", cents: 899 },
    properties: { KEY: request.properties.KEY ?? "" },
  });
});
