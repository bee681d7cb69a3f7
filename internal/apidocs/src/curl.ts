import type { Operation, Parameter } from "./openapi";

/** Writes an operation's example request as a command for a POSIX shell. */
export function curl(gateway: string, method: string, path: string, operation: Operation): string {
  const parameters = operation.parameters ?? [];
  const responses = Object.values(operation.responses).flatMap((response) => Object.entries(response.content ?? {}));

  const streams = responses.some(([type]) => type === "text/event-stream");
  const flags = [...(streams ? ["-N"] : []), ...(method === "get" ? [] : ["-X", method.toUpperCase()])];
  const lines = [["curl", ...flags, quote(gateway + target(path, parameters))].join(" ")];
  if (operation.security.length > 0) {
    lines.push('-H "Authorization: Bearer $POSTERN_KEY"');
  }
  for (const { name, in: place, example } of parameters) {
    if (place === "header" && example !== undefined) {
      lines.push(`-H ${quote(`${name}: ${example}`)}`);
    }
  }
  for (const [type, { example, "x-example-file": file }] of Object.entries(operation.requestBody?.content ?? {})) {
    // A raw send takes any type. Under this one its text would be stored as bytes.
    lines.push(`-H ${quote(`Content-Type: ${type === "application/octet-stream" ? "text/plain" : type}`)}`);
    const text = typeof example === "string" ? example.trimEnd() : JSON.stringify(example);
    lines.push(file ? `--data-binary @${file}` : `-d ${quote(text)}`);
  }
  for (const [, { "x-example-file": file }] of responses) {
    if (file) {
      lines.push(`-o ${file}`);
    }
  }
  return lines.join(" \\\n  ");
}

function target(path: string, parameters: Parameter[]): string {
  const query = new URLSearchParams();
  for (const { name, in: place, required, example } of parameters) {
    if (place === "path") {
      path = path.replace(`{${name}}`, encodeURI(String(example)));
    } else if (place === "query" && required) {
      query.set(name, String(example));
    }
  }
  return query.size > 0 ? `${path}?${query}` : path;
}

function quote(word: string): string {
  return /^[\w./:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
