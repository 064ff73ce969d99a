// One view for each kind of part. `update` is cheap, and keeps what the reader has opened.

import { button, element, setText } from "./dom.js";
import { facts, heading, show, stepNote, stepSections, stepState } from "./wording.js";

// The size past which a block of text ends, by its last character.
const BLOCK_SIZES = { "\n": 2_000, " ": 8_000, other: 9_000 };

function step() {
  const icon = element("span.icon");
  const [title, tool, note] = [element("span.title"), element("code"), element("span.note")];
  const body = element("div.body");
  const node = element("details.step", element("summary", icon, title, tool, note), body);
  icon.setAttribute("role", "img");
  let shown;
  const update = (part, turn) => {
    node.dataset.state = icon.ariaLabel = stepState(part, turn.status);
    setText(note, stepNote(part, turn.status));
    if (part === shown) return;
    shown = part;
    setText(title, part.content ?? `Called ${part.tool}.`);
    setText(tool, part.tool ?? "");
    const section = ([name, value]) =>
      element("div", element("b", name), element("pre", show(value)));
    body.replaceChildren(...stepSections(part).map(section));
  };
  return { node, update };
}

/** A browser lays a block out again whenever it grows, so long text is kept in many blocks. */
function text() {
  const node = element("div.text");
  let [shown, block] = ["", null];
  const append = (addition) => {
    for (const [piece] of addition.matchAll(/[^\n]{0,500}\s|[^\n]{1,500}/gu)) {
      if (!block || block.length > (BLOCK_SIZES[block.data.at(-1)] ?? BLOCK_SIZES.other)) {
        node.append(element("div", (block = new Text())));
      }
      block.appendData(piece);
    }
  };
  const update = (part, turn) => {
    if (part.whole && !part.text.startsWith(shown)) {
      node.replaceChildren();
      [shown, block] = ["", null];
    }
    append(part.text.slice(shown.length));
    shown = part.text;
    node.classList.toggle("growing", turn.status === "running" && !part.whole);
  };
  return { node, update };
}

function code() {
  const [caption, source] = [element("figcaption"), element("pre")];
  const node = element("figure.code", caption, source);
  source.tabIndex = 0;
  const update = (part, turn) => {
    const writing = part.code === undefined && turn.status === "running";
    node.classList.toggle("writing", writing);
    setText(caption, writing ? "Writing Python…" : "Python");
    setText(source, part.code ?? "");
  };
  return { node, update };
}

function buttons(part, conversation) {
  const choices = (part.buttons ?? []).map(({ label, value }) =>
    button(label, () => conversation.ask(value)),
  );
  return { node: element("fieldset.choices", ...choices) };
}

const factList = (record) =>
  element(
    "dl",
    ...facts(record).flatMap(([name, value]) => [element("dt", name), element("dd", value)]),
  );

function exit(part) {
  const node = element(
    "section.card.exit",
    element("h3", heading(part.name)),
    factList(part.output),
  );
  node.dataset.name = part.name;
  return { node };
}

function interrupt({ value }, conversation) {
  const choices = element(
    "fieldset.choices",
    button("Approve", () => conversation.decide(true), ".primary"),
    button("Decline", () => conversation.decide(false)),
  );
  const question = element("h3", show(value?.question ?? value));
  return { node: element("section.card.approval", question, factList(value?.args), choices) };
}

export const PART_VIEWS = { step, text, code, buttons, exit, interrupt };
