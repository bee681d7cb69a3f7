import type { components } from "./api.gen.js";

type Problem = components["schemas"]["Problem"];

/** A problem document's code, or "illegal_state" for a call that a session's mode or its closing forbids. */
export type ErrorCode = Problem["code"] | "illegal_state";

/**
 * A gateway's problem document. When no gateway responds, the code is
 * "outcome_unknown" if the call may have taken effect, else "unavailable".
 */
export class PosternError extends Error {
  override readonly name = "PosternError";
  readonly code: ErrorCode;
  readonly status: number | undefined;
  /** With "invalid_selector", the place of the fault in characters, from 1. */
  readonly position: number | undefined;
  /** Set on the failure of a commit that certainly did not happen. */
  rolledBack = false;
  /** @internal Marks a refusal that followed a try whose outcome is unknown. */
  afterUnknown = false;

  constructor(problem: { code: ErrorCode; detail: string; status?: number; position?: number }, cause?: unknown) {
    super(problem.detail, cause === undefined ? undefined : { cause });
    this.code = problem.code;
    this.status = problem.status;
    this.position = problem.position;
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is PosternError {
  return error instanceof PosternError && codes.includes(error.code);
}

export function messageOf(error: unknown): string {
  try {
    return String(error instanceof Error ? error.message : error);
  } catch {
    return "an error that has no text"; // as when a handler throws a part of a message's body
  }
}

/** Whether work in the background should try again after error. */
export function curable(error: unknown): boolean {
  return hasCode(error, "unavailable", "outcome_unknown", "internal", "connection_lost");
}

/** Also copes with the error pages of proxies. */
export function problemIn(status: number, text: string): PosternError {
  try {
    const problem: Problem = JSON.parse(text);
    if (typeof problem.code === "string") return new PosternError(problem);
  } catch {}
  return new PosternError({
    code: status > 500 ? "outcome_unknown" : "internal",
    detail: `the response has status ${status} and is not a gateway's; check the URL and any proxy`,
    status,
  });
}
