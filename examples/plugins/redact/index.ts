// Replaces the values of named fields, at any depth of a JSON body and among the properties:
//
//   {"fields": ["email", "card_number"], "with": "[redacted]"}
//
// Names are case-sensitive, and "with" is optional. Every other byte of the body stays as it was. A body that is not
// JSON fails, since nothing in it could be hidden.
import { Json, JsonKind, Message, onConfigure, onTransform, utf8 } from "postern-guest/assembly";

export * from "postern-guest/assembly/transform";

const fields: string[] = [];
let replacement = utf8('"[redacted]"');

onConfigure((config: Json): void => {
  const usage = 'the config needs "fields" and may have "with", as in {"fields": ["email"], "with": "***"}';
  const members = config.members();
  for (let i = 0; i < members.length; i++) {
    const value = members[i].value;
    if (members[i].name === "with") {
      replacement = value.bytes;
    } else if (members[i].name === "fields") {
      const names = value.elements();
      for (let j = 0; j < names.length; j++) {
        if (names[j].kind !== JsonKind.String) throw new Error(usage);
        fields.push(names[j].text());
      }
    } else {
      throw new Error(`unknown setting "${members[i].name}": ${usage}`);
    }
  }
  if (fields.length === 0) throw new Error(usage);
});

onTransform((message: Message): void => {
  const properties = message.header.get("properties");
  if (properties) {
    const redacted = properties.replaceMembers(fields, replacement);
    if (redacted !== properties) message.setProperties(redacted);
  }
  if (message.body.length === 0) return;
  const body = Json.parse(message.body);
  if (!body) throw new Error("the body is not JSON, so its fields cannot be redacted");
  message.body = body.replaceMembers(fields, replacement).bytes;
});
