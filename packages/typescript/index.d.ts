/** A file, carried in the message. */
export class File {
  constructor(content: Uint8Array, mediaType?: string, name?: string);
  readonly content: Uint8Array;
  readonly mediaType: string;
  readonly name?: string;
}

/** A file, named by its URL. Nothing fetches it. */
export class Link {
  constructor(url: string, mediaType?: string, name?: string);
  readonly url: string;
  readonly mediaType: string;
  readonly name?: string;
}

/** Any JSON value. Output that is not text or a file is data without this too. */
export class Data {
  constructor(value: unknown);
  readonly value: unknown;
}

export type Part = string | File | Link | Data;

/** One thing said by the caller or the agent. */
export class Message {
  constructor(parts: Part[], metadata?: Record<string, unknown>, fromCaller?: boolean);
  readonly parts: Part[];
  readonly metadata: Record<string, unknown>;
  readonly fromCaller: boolean;
  /** Its text parts and text files in UTF-8, with a line break between two. */
  readonly text: string;
}

/** A named output of the task. */
export interface Artifact {
  id: string;
  parts: Part[];
  name?: string;
  description?: string;
  metadata?: Record<string, unknown>;
}

/** Return or yield it to answer with a message instead of a task. The skill needs `replies: true`. */
export class Reply {
  constructor(content: unknown);
  readonly content: unknown;
}

/** Throw it to pause the task until the caller answers. The answer starts a new turn, which calls the function afresh. */
export class Ask extends Error {
  constructor(question: unknown);
}

/** Throw it to pause the task until the caller has authorised something and sends another message. */
export class AskForAuth extends Error {
  constructor(request: unknown);
}

/** Throw it to turn the task down, with a reason that the caller reads. */
export class Reject extends Error {
  constructor(reason: unknown);
}

/** Throw it to fail the task, with a reason that the caller reads. Of any other error the caller learns nothing. */
export class Fail extends Error {
  constructor(reason: unknown);
}

/** A call to a remote gave no output. If the skill lets it out, a limit is passed on to its caller. */
export class CallError extends Error {
  private constructor();
  /** Such as `limit.budget`, `dto.invalid` or `a2a.unreachable`. */
  readonly code: string;
  /** Set for a loop, too many hops, the budget and the deadline. */
  readonly limit?: { code: string; details?: unknown };
}

/** One run of a skill: from a caller's message until the task ends or pauses. Writing to a canceled one throws. */
export interface Turn<Saved = any> {
  /** The message that opened this turn. */
  readonly message: Message;
  readonly text: string;
  /** Which turn of the task this is, from 1. */
  readonly number: number;
  /** This task's earlier messages, oldest first. */
  readonly history: Message[];
  /** What was last given to `save`. */
  readonly saved: Saved | undefined;
  /** Who the task belongs to. `owner` is empty for an anonymous caller. */
  readonly caller: { tenant: string; owner: string; values: Record<string, unknown>; trustedPeer: boolean };
  /** The x402 receipt of the task's payment, if that has been settled. */
  readonly receipt?: { transaction: string; network: string; payer?: string; amount: string; asset: string; payTo: string };
  /** The key to keep this conversation's memory under. Two callers never share one. */
  readonly conversation: string;
  /** An idempotency key: the same each time that this turn runs. */
  readonly key: string;
  /** It opens the task to whoever has it, so keep it out of logs. */
  readonly taskId: string;
  readonly contextId: string;
  readonly requestMetadata: Record<string, unknown>;
  readonly acceptedOutputModes: string[];
  readonly extensions: string[];
  /** Whether the task was canceled, or timed out, or its server is stopping. A loop that never waits can read it. */
  readonly canceled: boolean;
  /** The same, for `fetch` and its like. */
  readonly signal: AbortSignal;
  /** Streams the next chunk of this turn's output. A `Blob` can only be returned or yielded. */
  write(chunk: unknown): void;
  /** Adds parts to the artifact with this id, which is created if it is new. */
  append(chunk: Artifact, last?: boolean): void;
  /** Creates an artifact, or replaces the one with this id. */
  put(artifact: Artifact): void;
  /** Tells the caller how the work is going. */
  progress(note: unknown): void;
  /** Adds to what the task has used of `unit`. It is charged at the skill's rate for that, if there is one. */
  reportUsage(unit: string, count: number): void;
  /** Keeps `state`, as JSON, for the next turn. It is stored along with the pause, and callers never see it. */
  save(state: Saved): void;
  /** The messages of the other tasks in this context, oldest first. */
  contextHistory(): Promise<Message[]>;
  /** The task's artifacts, once all that was written is on disk. */
  artifacts(): Promise<Artifact[]>;
  /** Calls a remote that fondaco.toml declares, and gives its output. The signal cancels the remote's task. */
  call<Output = any>(remote: string, input: unknown, options?: { signal?: AbortSignal }): Promise<Output>;
  /** Puts a step in the task's record, with the hash of its input, and books its cost in dollars. */
  markStep(name: string, input: unknown, decision: string, cost?: number | string): void;
  /** The dollars that are neither spent nor reserved by a call, and the time that is left, where there is a limit. */
  allowance(): Promise<{ budget?: number; seconds?: number }>;
}

/** A schema of a library that follows Standard Schema and Standard JSON Schema, as Zod 4 does. */
export interface StandardSchema<Value = unknown> {
  readonly "~standard": {
    readonly types?: { readonly output: Value };
    readonly validate: (value: unknown) => any;
    readonly jsonSchema: Record<"input" | "output", (options: { target: "draft-2020-12" }) => Record<string, unknown>>;
  };
}

export type Schema = StandardSchema | Record<string, unknown>;

/** A function or a generator. It gets the message's text, or with an input schema the task's input. */
export type SkillFunction<Input = string> = (input: Input, turn: Turn) => unknown;

/** What the card says about a skill. */
export interface Described {
  name?: string;
  description?: string;
  tags?: string[];
  examples?: string[];
  inputModes?: string[];
  outputModes?: string[];
  output?: Schema;
  replies?: boolean;
  safeToRepeat?: boolean;
}

export interface Skill extends Described {
  input?: Schema;
  run: SkillFunction<any>;
}

/** Describes a skill. `serve` takes the bare function too. */
export function skill<Input>(options: Described & { input: StandardSchema<Input> }, run: SkillFunction<Input>): Skill;
export function skill<Input>(options: Described & { input: Record<string, unknown> }, run: SkillFunction<Input>): Skill;
export function skill(options: Described, run: SkillFunction): Skill;

/**
 * Runs turns of these skills, by id, until the server has no more. A message that names no skill gets the first.
 *
 * Async functions run on the main thread. The others may block, so they run on threads that each load the program anew.
 */
export function serve(skills: Record<string, Skill | SkillFunction>): void;
