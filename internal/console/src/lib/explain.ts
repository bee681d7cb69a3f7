// The gateway says that a selector did not match. This finds what the selector saw, so that a person can tell why.
import type { Message } from "./api";
import type { Json } from "./json";

const keywords = new Set(["AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "ESCAPE", "IS", "NULL", "TRUE", "FALSE"]);
const comparisons = new Set(["=", "<>", "<", "<=", ">", ">=", "BETWEEN", "IN", "LIKE"]);
const token = /'(?:[^']|'')*'|"(?:[^"]|"")*"|\.?\d[\w.]*|[\p{L}_$][\p{L}\p{M}\p{N}_$]*|<>|[<>]=?|[^\s(]/gu;

function headers(m: Message): Record<string, string | number | undefined> {
  return {
    JMSCorrelationID: m.correlation_id,
    JMSType: m.type,
    JMSXGroupID: m.group_id,
    JMSMessageID: m.origin?.id ?? m.id,
    JMSPriority: m.priority,
    JMSTimestamp: Date.parse(m.origin?.timestamp ?? m.timestamp),
    JMSDeliveryMode: m.delivery_mode.toUpperCase(),
    JMSXUserID: m.sender,
  };
}

/** The type of a JSON value, or of a selector's literal. */
function typeOf(text = ""): string | undefined {
  if (/^["']/.test(text)) return "a string";
  if (/^(true|false)$/i.test(text)) return "a boolean";
  return /^-?\.?\d/.test(text) ? "a number" : undefined;
}

export interface Seen {
  name: string;
  /** Undefined if the message does not have it. */
  value?: Json;
  type?: string;
  /** The type of a literal that it is compared with, if that is another. */
  comparedWith?: string;
}

/** The properties and headers that a selector names, as a message has them. */
export function seenBy(selector: string, message: Message): Seen[] {
  const values = new Map<string, Json | undefined>(message.properties);
  for (const [name, value] of Object.entries(headers(message))) values.set(name, JSON.stringify(value));
  const tokens = selector.match(token) ?? [];
  const seen = new Map<string, Seen>();
  tokens.forEach((text, i) => {
    if (!/^[\p{L}_$"]/u.test(text) || keywords.has(text.toUpperCase())) return;
    const name = text.startsWith('"') ? text.slice(1, -1).replaceAll('""', '"') : text;
    const value = values.get(name);
    const type = typeOf(value);
    const [operator = "", literal = ""] = tokens.slice(i + 1, i + 3);
    const other = comparisons.has(operator.toUpperCase()) && !literal.startsWith('"') ? typeOf(literal) : undefined;
    const comparedWith = seen.get(name)?.comparedWith ?? (type && other !== type ? other : undefined);
    seen.set(name, { name, value, type, comparedWith });
  });
  return [...seen.values()];
}
