import { parseMessage, request, text } from "../lib/api";
import { capital } from "../lib/format";
import { useLoad } from "../lib/load";
import { go, href } from "../lib/route";
import { Dialog, done, Opener } from "../ui/dialog";
import { Detail } from "../ui/message";
import { Badge, Empty, Heading, Progress } from "../ui/parts";

export function TrailPage({ id }: { id: string }) {
  const path = `messages/${id}`;
  const loaded = useLoad(async (signal) => parseMessage(await text("GET", path, { signal })), [path], 5000);
  const message = loaded.data;
  const trail: [string, string][] = [["Destinations", ""]];
  if (message?.destination) trail.push([message.destination, message.destination]);
  async function remove() {
    await request("DELETE", path);
    go(message?.destination ?? "");
    done("Message deleted.");
  }
  return (
    <>
      <Heading title={id} trail={trail} badges={<Badge>Message</Badge>}>
        {message && (
          <Opener label="Delete message" class="risky">
            <Dialog title="Delete this message?" action="Delete" danger submit={remove}>
              <p class="wide">It is removed from every source and from history. This cannot be undone.</p>
            </Dialog>
          </Opener>
        )}
      </Heading>
      <Progress of={loaded} />
      {message && (
        <>
          <section class="card" aria-label="Deliveries">
            {message.deliveries?.length ? (
              <table>
                <thead>
                  <tr>
                    <th>Source</th>
                    <th>State</th>
                    <th>Deliveries</th>
                    <th>Last error</th>
                  </tr>
                </thead>
                <tbody>
                  {message.deliveries.map(({ source, state, delivery_count, last_error }, i) => (
                    <tr key={i}>
                      <th scope="row">
                        <a href={href(source)}>{source}</a>
                      </th>
                      <td>
                        <Badge tone={state === "acked" ? "good" : state}>{capital(state)}</Badge>
                      </td>
                      <td>{delivery_count}</td>
                      <td class="reason">{last_error}</td>
                    </tr>
                  ))}
                </tbody>
              </table>
            ) : (
              <Empty title="No source has this message">
                When it was sent, the topic had no subscription whose selector it matched.
              </Empty>
            )}
          </section>
          <section class="card" aria-label="Message">
            <Detail message={message} />
          </section>
        </>
      )}
    </>
  );
}
