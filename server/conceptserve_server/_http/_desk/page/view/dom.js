// Names come from bundles and from people's files, so they only ever go in as text.

export const byId = (id) => document.getElementById(id);
export const onClick = (id, listener) => byId(id).addEventListener("click", listener);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function button(className, listener, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", listener);
  return made;
}

export function show(id, isShown) {
  byId(id).hidden = !isShown;
}

/** Shows the text, or hides its element if there is none. */
export function say(target, text) {
  const node = typeof target === "string" ? byId(target) : target;
  // A screen reader would read an alert out again at each write.
  if (node.textContent !== (text || "")) node.textContent = text || "";
  node.hidden = !text;
}

// Not `disabled`, which would drop the keyboard's focus.
export const enable = (id, isEnabled) => byId(id).setAttribute("aria-disabled", !isEnabled);
export const press = (node, isPressed) => node.setAttribute("aria-pressed", Boolean(isPressed));
export const setShare = (node, share) => node.style.setProperty("--share", `${100 * share}%`);

const drawnFrom = new WeakMap();

/** Builds an element's children again only if `source` has changed, so that focus and clicks are not lost. */
export function fill(id, source, build) {
  const [node, written] = [byId(id), JSON.stringify(source)];
  if (drawnFrom.get(node) === written) return;
  drawnFrom.set(node, written);
  node.replaceChildren(...build());
}

/** Resolves to the position of the answer that was chosen, or to -1. */
export function ask(title, text, answers) {
  const dialog = byId("question");
  say("question-title", title);
  say("question-text", text);
  const choice = (answer, value) => Object.assign(element("button", "", answer), { value, autofocus: value < 0 });
  byId("answers").replaceChildren(...answers.map(choice), choice("Cancel", -1));
  dialog.returnValue = "-1";
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(Number(dialog.returnValue || -1)), { once: true }),
  );
}

/** An error's message, and what happens next if it may pass. */
export const told = (problem) => problem && `${problem.message}${problem.passing ? " The desk keeps trying." : ""}`;
