// Does one thing with a scheme's own library. It reads a JSON value from standard input, and prints one.
import { json } from "node:stream/consumers";
import * as github from "@octokit/webhooks-methods";
import { CloudEvent, HTTP } from "cloudevents";
import Stripe from "stripe";

const actions = {
  githubSign: ({ secret, bodies }) => Promise.all(bodies.map((body) => github.sign(secret, body))),
  githubVerify: ({ secret, bodies, signatures }) => Promise.all(bodies.map((body, i) => github.verify(secret, body, signatures[i]))),
  stripeSign: ({ secret, payload, timestamp }) => Stripe.webhooks.generateTestHeaderString({ secret, payload, timestamp }),
  async sendEvent({ url, event }) {
    const { headers, body } = HTTP.binary(new CloudEvent(event));
    return (await fetch(url, { method: "POST", headers, body })).status;
  },
  readEvent({ headers, body }) {
    const event = HTTP.toEvent({ headers, body });
    new CloudEvent(event).validate();
    return event;
  },
};

console.log(JSON.stringify(await actions[process.argv[2]](await json(process.stdin))));
