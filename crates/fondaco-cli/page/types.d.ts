// The JSON of `fondaco::operator`, and what the page needs of A2A. Amounts are decimal text.

export type Child = Node | string | number | false | null | undefined | Child[];
export type Query = Record<string, string | number | null | undefined>;
/** A view fills `root`, and stops its work when `signal` says that it has been left. */
export type Route = { root: HTMLElement; path: string[]; query: Record<string, string>; signal: AbortSignal };
export type About = {
  notices: string[]; hasStore?: boolean; version?: string; server?: string; isInServer?: boolean; exportedAt?: string;
};
export type Choices = { agents: string[]; tenants: string[] };

export type Figures = {
  name: string; tasks: number; completed: number; failed: number; canceled: number; open: number;
  p50Ms: number | null; p95Ms: number | null; spent: string; earned: Record<string, string>;
};
export type Overview = {
  startMs: number; stepMs: number; total: Figures; series: Figures[]; agents: Figures[]; tenants: Figures[];
  states: Record<string, number>; failures: { agent: string; skill: string; code: string; count: number }[];
  choices: Choices; stored: number; isPartial: boolean;
};

export type Summary = {
  id: string; agent: string; skill: string; tenant: string; owner: string; state: string; code: string | null;
  isOpen: boolean; startedAt: string; durationMs: number; spend: string; preview?: string;
};
export type Tasks = { tasks: Summary[]; next: string | null; reachedMs: number | null; choices: Choices; isPartial: boolean };
export type Part = {
  text?: string; data?: string; url?: string; bytes?: number; omitted?: number; filename?: string | null; mediaType?: string | null;
};
export type Receipt = { success: boolean; transaction: string; errorMessage?: string };
export type Event = {
  kind: "caller" | "agent" | "payment" | "restart" | "artifact"; parts: Part[]; state?: string; at?: string;
  id?: string; name?: string | null; append?: boolean; metadata?: Part | null; receipts?: Receipt[] | null;
};
export type Call = { application: string; start: string; status: string; code?: string; durationMs: number; cost: string };
export type Webhook = { receiver: string | null; delivered: number; failures: number; nextAt: string | null };
export type Task = Summary & {
  through: number; length: number; events: Event[]; webhooks: Webhook[]; payments: Payment[]; calls: Call[];
  origin: { application: string; workflow: string; verified: boolean } | null;
};

export type Payment = {
  id: string; at: string; stage: string; amount: string; asset: string; scheme: string; payer: string; payTo: string;
  resource: string; tenant: string; owner: string; task: string; transaction: string; refund: string; note: string;
  usage: Record<string, number>;
};
export type Balance = { tenant: string; owner: string; amount: string; asset: string };
export type Ledger = {
  totals: Record<string, Record<string, [number, string]>>; payments: Payment[]; next: string | null;
  balances: { count: number; largest: Balance[] }; choices: Choices; isPartial: boolean;
};

export type Application = { name: string; version: string | null; skills: string[]; isStranger: boolean };
export type Edge = {
  from: string; to: string; isDeclared: boolean; isDangling: boolean; calls: number; unverified: number;
  workflows: string[]; tools: string[];
};
export type Health = {
  executions: number; paused: number; failureRate: number | null; p95Ms: number | null; spend: string;
  spendByDay: Record<string, string>; codes: Record<string, number>;
};
export type Span = {
  depth: number; executionId: string | null; application: string; workflow: string; status: string | null; code: string | null;
  startedAt: string | null; durationMs: number | null; spend: string | null; isStub: boolean; isUnverified: boolean;
};
export type Tree = { count: number; spans: Span[] };
export type Impact = {
  problem: { code: string; message: string; file: string; isWarning: boolean };
  count: number; reached: { application: string; workflow: string; tool: string; distance: number }[];
};
export type Blip = {
  application: string; workflow: string; component: string; calls: number; spend: string; stability: number | null;
  score: string; isCandidate: boolean;
};
export type Mesh = {
  graph: { nodes: Application[]; edges: Edge[]; omitted: number }; health: Record<string, Health>; trees: Tree[];
  treeCount: number; impacts: Impact[]; problemCount: number; contracts: number; radar: Blip[]; local: string[];
  newestOnly: number | null; isPartial: boolean;
};

export type Schema = {
  $ref?: string; type?: string | string[]; title?: string; description?: string; default?: unknown; enum?: unknown[];
  properties?: Record<string, Schema>; required?: string[]; anyOf?: Schema[]; minimum?: number; maximum?: number;
  minLength?: number; maxLength?: number; $defs?: Record<string, Schema>; definitions?: Record<string, Schema>;
};
export type Skill = { id: string; name: string; description: string; examples?: string[] };
export type Card = {
  skills: Skill[]; securitySchemes?: object;
  capabilities: {
    extendedAgentCard?: boolean;
    extensions?: { uri: string; params?: { skills?: Record<string, { input?: Schema; price?: string }> } }[];
  };
};
export type WirePart = { text?: string; data?: unknown; url?: string; raw?: string; filename?: string; mediaType?: string };
export type WireMessage = { parts?: WirePart[]; metadata?: Record<string, unknown> };
export type WireStatus = { state: string; timestamp?: string; message?: WireMessage };
export type WireArtifact = { artifactId: string; name?: string; parts: WirePart[] };
export type Streamed = {
  task?: { id: string; status: WireStatus; artifacts?: WireArtifact[] }; message?: WireMessage;
  statusUpdate?: { status: WireStatus }; artifactUpdate?: { artifact: WireArtifact; append?: boolean };
};
/** What a form holds: text, or JSON as it was typed, so that no digit is lost. */
export type Input = { text: string } | { json: string };
