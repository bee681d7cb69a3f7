import { seesEverything } from "../lib/access";
import { type Message, parseMessage } from "../lib/api";
import { go } from "../lib/route";
import { Values } from "../lib/values";
import { List, usePage } from "../ui/list";
import { MessageRow } from "../ui/message";
import { Badge, Empty, Heading } from "../ui/parts";

/** Takes what was pasted as it comes from JSON or a log: in quotes, and perhaps with a comma after them. */
function find(pasted: string) {
  const text = pasted.match(/^["'`“‘](.+)["'`”’],?$/)?.[1] ?? pasted;
  const [, id] = text.match(/^ID:([0-9a-f]{16})$/i) ?? [];
  if (id) go(`messages/ID:${id.toLowerCase()}`);
  else if (text) go("messages", { correlation_id: text });
}

export function FindMessage() {
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        find(new Values(event.currentTarget).text("wanted"));
        event.currentTarget.reset();
      }}
    >
      <input
        type="search"
        name="wanted"
        aria-label="Find a message by ID or correlation ID"
        placeholder="Message or correlation ID"
        autocapitalize="off"
        required
      />
    </form>
  );
}

export function FoundPage({ correlation }: { correlation: string }) {
  const found = usePage<Message>("messages", { query: { correlation_id: correlation }, parse: parseMessage });
  const empty = (
    <Empty title={`No message ${seesEverything() ? "" : "that you may browse "}has this correlation ID`}>
      The whole of it must match, and a finished message is found only while its destination's history keeps it. A
      message's own ID looks like ID:000000000000002a.
    </Empty>
  );
  return (
    <>
      <Heading title={correlation} trail={[["Overview", ""]]} badges={<Badge>Correlation ID</Badge>} />
      <section class="card found">
        <List of={found} empty={empty}>
          {(messages) =>
            messages.map((message) => <MessageRow key={message.id} message={message} where={message.destination} />)
          }
        </List>
      </section>
    </>
  );
}
