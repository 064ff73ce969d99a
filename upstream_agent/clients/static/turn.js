// What a question and its frames add up to. Plain data, so that it can be saved as JSON.

/**
 * @typedef {object} Turn
 * @property {string} question
 * @property {object} request
 * @property {"running" | "done" | "waiting" | "stopped" | "interrupted" | "failed"} status
 * @property {Record<string, any>} parts in order of arrival; each has a `kind`
 * @property {{streamId: string | null, offset: number}} position
 * @property {{startedAt: number, frames: number, marks: [number, string][]}} arrivals
 * @property {string} [problem]
 * @property {string} [finishReason]
 * @property {boolean} [reconnecting]
 * @property {Record<string, any>} [stats]
 */

/** @returns {Turn} */
export function newTurn(question, request) {
  return {
    question,
    request,
    status: "running",
    parts: {},
    position: { streamId: null, offset: 0 },
    arrivals: { startedAt: Date.now(), frames: 0, marks: [] },
  };
}

/** Returns the keys of the parts that changed. A changed part is a new object. */
export function applyFrame(turn, frame) {
  const { parts } = turn;
  const set = (kind, id, fields) => {
    const key = `${kind}:${id}`;
    parts[key] = { ...parts[key], ...fields, kind };
    return [key];
  };
  const message = frame.message_id;
  const unique = markArrival(turn.arrivals, frame.type);

  switch (frame.type) {
    case "thought":
      return set("step", frame.id ?? unique, frame);
    case "tool":
      return set("step", frame.id ?? openStep(parts, frame.name) ?? unique, {
        ...frame,
        tool: frame.name,
        ended: true,
      });
    case "answer":
      return set("text", message, { text: (parts[`text:${message}`]?.text ?? "") + frame.delta });
    case "message":
      if (frame.component === "buttons") return set("buttons", message, frame.props);
      return "text" in frame ? set("text", message, { text: frame.text, whole: true }) : [];
    case "restart":
      return [`text:${message}`, `code:${message}`].filter((key) => delete parts[key]);
    case "code_started":
    case "code":
      return set("code", message, frame);
    case "exit":
      return frame.name === "listen" ? [] : set("exit", unique, frame);
    case "interrupt":
      return set("interrupt", frame.id, frame);
    case "stats":
      turn.stats = frame;
      break;
    case "error":
      turn.problem = frame.message;
      break;
    case "done":
      turn.finishReason = frame.finish_reason;
      turn.status = { error: "failed", interrupt: "waiting" }[frame.finish_reason] ?? "done";
  }
  return [];
}

/** For an agent that gives its calls no ids: the oldest call of this tool that has no result. */
const openStep = (parts, tool) =>
  Object.keys(parts)
    .find((key) => parts[key].tool === tool && !parts[key].ended)
    ?.slice("step:".length);

/** Frames too close to tell apart share a mark, so a long answer keeps few. */
function markArrival(arrivals, type) {
  const at = Date.now() - arrivals.startedAt;
  const [lastAt, lastType] = arrivals.marks.at(-1) ?? [];
  if (type !== lastType || at - lastAt > at / 300) arrivals.marks.push([at, String(type)]);
  return ++arrivals.frames;
}
