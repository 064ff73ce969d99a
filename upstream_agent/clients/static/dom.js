/** `element("p.note", "text", child)`. Strings become text nodes, never markup. */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children);
  return node;
}

export function button(label, onClick, classes = "") {
  const node = element(`button${classes}`, label);
  node.type = "button";
  node.addEventListener("click", onClick);
  return node;
}

/** Leaves equal text alone, so that a selection in it survives. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Enter, unless it adds a line or confirms a word in an input method (229 is Safari's sign). */
export const sendsMessage = (event) =>
  event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229;
