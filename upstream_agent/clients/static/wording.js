// How values are put into words, for any front end.

export const AGENTS = {
  chat: {
    title: "Order support",
    about: "Looks up orders and refunds. Order A-1023 belongs to acme, so globex cannot see it.",
    questions: [
      "What is the refund status of order A-1023?",
      "订单 A-1023 的退款到哪了？",
      "What is your refund policy?",
      "Cancel order A-1024",
    ],
  },
  travel: {
    title: "Space travel",
    about: "Writes Python that calls its tools, and runs it in a sandbox.",
    questions: [
      "Where can I go?",
      "Book the Moon on the first available date. My name is Ada Lovelace.",
      "Book Mars on 2020-01-01. My name is Ada Lovelace.",
      "Never mind, cancel.",
    ],
  },
};

export const show = (value) =>
  typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? "");

export const duration = (ms) => (ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`);

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const heading = (name) =>
  String(name)
    .replaceAll("_", " ")
    .replace(/^./, (first) => first.toUpperCase());

/** @returns {[string, string][]} */
export const facts = (record) =>
  Object.entries(record ?? {}).map(([name, value]) => [
    heading(name),
    name === "amount" ? `$${Number(value).toLocaleString("en")}` : show(value),
  ]);

const STATS = {
  model: String,
  turns: (number) => `turn ${number}`,
  iterations: (number) => count(number, "model call"),
  tokens_in: (number) => `${count(number, "token")} in`,
  tokens_out: (number) => `${count(number, "token")} out`,
  first_token_ms: (ms) => `first token in ${duration(ms)}`,
  generation_ms: (ms) => `generated in ${duration(ms)}`,
};

export const statsLine = (stats) =>
  Object.entries(STATS)
    .flatMap(([name, words]) => (stats?.[name] === undefined ? [] : words(stats[name])))
    .join(" · ");

/** One of thought, ok, error, running, waiting and unfinished. */
export function stepState(step, status) {
  if (!step.tool) return "thought";
  if (step.ended) return "error" in step ? "error" : "ok";
  return status === "running" || status === "waiting" ? status : "unfinished";
}

/** @returns {[string, unknown][]} */
export function stepSections(step) {
  const sections = {
    Thought: step.tool ? undefined : step.content,
    Arguments: step.args ?? step.input,
    ["error" in step ? "Error" : "Result"]: step.output ?? step.observation,
  };
  return Object.entries(sections).filter(([, value]) => value !== undefined);
}

export function stepNote(step, status) {
  const state = stepState(step, status);
  const words = { error: "failed", waiting: "asked for approval", unfinished: "no result" }[state];
  const took = step.duration_ms === undefined ? "" : duration(step.duration_ms);
  return [words, took].filter(Boolean).join(" · ");
}

/** What there is to say about how a turn stands, if anything. */
export function notice(turn) {
  const byStatus = {
    running: turn.reconnecting ? "Connection lost. Reconnecting…" : "",
    stopped: "Stopped.",
    interrupted: "Interrupted: the stream ended before the answer did.",
    failed: turn.problem ?? "The agent failed.",
  };
  const byReason = {
    length: "The answer reached the model's length limit.",
    content_filter: "A content filter ended the answer.",
  };
  return byStatus[turn.status] ?? byReason[turn.finishReason] ?? "";
}

export const canRetry = (turn) => ["stopped", "interrupted", "failed"].includes(turn.status);
