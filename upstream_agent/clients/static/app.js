// The page: which conversation is shown, the input, scrolling and announcements.

import { Conversation, load, save } from "./conversation.js";
import { button, element, sendsMessage, setText } from "./dom.js";
import { signIn } from "./sign-in.js";
import { TurnView } from "./turn-view.js";
import { AGENTS, notice, show } from "./wording.js";

const NEAR_THE_END = 32;
const MAX_ANNOUNCEMENT = 2_000;

const $ = (id) => document.getElementById(id);
const [scroller, input] = [$("scroller"), $("input")];
// ?route=plain shows the same agents on a route that cannot resume.
const route = new URLSearchParams(location.search).get("route") === "plain" ? "plain" : "bff";
const { user, logins } = await signIn();
const choice = { agent: "chat", tenant: Object.keys(logins)[0], ...load("choice") };
const conversations = new Map();
const changedParts = new Set();
let conversation;
let views = [];
let [frame, following, lastScrollTop] = [0, true, 0];

function open() {
  const name = `${route}/${choice.tenant}/${choice.agent}`;
  const url = `/${route}/${choice.agent}/stream`;
  if (!conversations.has(name)) {
    conversations.set(name, new Conversation(name, url, logins[choice.tenant] ?? {}));
  }
  if (conversation) conversation.onChange = () => {};
  conversation = conversations.get(name);
  conversation.onChange = (keys) => {
    for (const key of keys) changedParts.add(key);
    frame ||= requestAnimationFrame(paint);
  };
  const { title, about, questions } = AGENTS[choice.agent];
  setText($("agent-title"), title);
  setText($("agent-about"), about);
  $("suggestions").replaceChildren(
    ...questions.map((text) => button(text, () => conversation.ask(text))),
  );
  paint();
}

function paint() {
  frame = 0;
  const { turns, busy } = conversation;
  while (views.length && views.at(-1).turn !== turns[views.length - 1]) views.pop().node.remove();
  for (const turn of turns.slice(views.length)) {
    views.push(new TurnView(turn, conversation));
    $("turns").append(views.at(-1).node);
    following = true;
  }
  for (const view of views) view.update(changedParts, view === views.at(-1));
  announce(turns.at(-1));
  changedParts.clear();

  const freed = input.disabled && !busy;
  $("welcome").hidden = turns.length > 0;
  input.disabled = $("send").hidden = $("suggestions").disabled = busy;
  $("stop").hidden = !busy;
  // On a phone, focus would raise the keyboard over the answer.
  const focusIsFree = [document.body, $("stop")].includes(document.activeElement);
  if (freed && focusIsFree && !matchMedia("(pointer: coarse)").matches) input.focus();
  if (following) scroller.scrollTop = scroller.scrollHeight;
  lastScrollTop = scroller.scrollTop;
}

/** A screen reader hears each step, then the whole answer: token by token it would stutter. */
function announce(turn) {
  let words = turn ? notice(turn) : "";
  if (turn?.status === "running") {
    const steps = [...changedParts].map((key) => turn.parts[key]?.content).filter(Boolean);
    words ||= steps.at(-1) ?? (turn.arrivals.frames ? $("announcer").textContent : "Working…");
  } else if (turn) {
    const said = (part) => part.text ?? (part.kind === "interrupt" ? part.value?.question : "");
    words = [...Object.values(turn.parts).map(said).map(show), words].filter(Boolean).join(" ");
  }
  setText($("announcer"), words.slice(0, MAX_ANNOUNCEMENT));
}

function addSwitch(name, options) {
  for (const [value, label] of options) {
    const radio = Object.assign(element("input"), { type: "radio", name, value });
    radio.checked = choice[name] === value;
    radio.addEventListener("change", () => {
      choice[name] = value;
      save("choice", choice);
      open();
    });
    $(name).append(element("label", radio, label));
  }
  $(name).hidden = !options.length;
}

function send() {
  const question = input.value.trim();
  if (!question || conversation.busy) return;
  input.value = "";
  conversation.ask(question);
}

input.addEventListener("keydown", (event) => {
  if (!sendsMessage(event)) return;
  event.preventDefault();
  send();
});
document.addEventListener("keydown", (event) => event.key === "Escape" && conversation.stop());
$("send").addEventListener("click", send);
$("stop").addEventListener("click", () => conversation.stop());
$("clear").addEventListener("click", () => conversation.clear());
scroller.addEventListener("scroll", () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  const gap = scrollHeight - scrollTop - clientHeight;
  if (scrollTop < lastScrollTop && gap > 1) following = false;
  else if (gap < NEAR_THE_END) following = true;
  lastScrollTop = scrollTop;
});

addSwitch(
  "agent",
  Object.entries(AGENTS).map(([name, { title }]) => [name, title]),
);
addSwitch(
  "tenant",
  Object.keys(logins).map((tenant) => [tenant, tenant]),
);
setText($("user"), user ? `Signed in as ${user} at` : "");
open();
