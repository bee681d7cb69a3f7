// The parts of the OpenAPI document that the page reads or adds.

export interface Spec {
  info: { description: string };
  tags: { name: string; "x-displayName"?: string }[];
  paths: Record<string, Record<string, Operation>>;
  components: { schemas: Record<string, unknown>; responses: Record<string, Body> };
}

export interface Operation {
  operationId: string;
  summary: string;
  tags: string[];
  security: unknown[];
  parameters?: Parameter[];
  requestBody?: Body;
  responses: Record<string, Body>;
  "x-codeSamples"?: { lang: string; label: string; source: string }[];
}

export interface Parameter {
  name: string;
  in: "path" | "query" | "header";
  required?: boolean;
  example?: string | number | boolean;
}

export interface Body {
  content?: Record<string, Media>;
}

export interface Media {
  example?: unknown;
  examples?: Record<string, { value: unknown }>;
  /** The file that stands for a body which is not text. */
  "x-example-file"?: string;
  "x-example-stream"?: string;
}

export function operations(spec: Spec) {
  return Object.entries(spec.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ method, path, operation })),
  );
}
