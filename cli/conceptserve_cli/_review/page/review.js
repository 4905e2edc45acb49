// The review itself: one input, its state, and the history of its corrections.

import { buildFeatures, buildGroups, byId, focusGroup, showAnswer, showError, CANNOT_JUDGE } from "./view.js";

let model;
let file = null;
let state = null;
let answer = null;
// Each step is a whole set of corrections, so undo is dropping the last.
let history = [new Map()];
// What the answer on the page belongs to; a failed request goes back to it.
let shown = { history, mode: "guarded" };
// Replies can arrive out of order. Only that of the latest request is drawn.
let latest = 0;

const corrections = () => history.at(-1);
const can = (capability) => model.capabilities.includes(capability);

async function call(method, body = {}) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(`api/${method}`, request).catch(() => {
    throw new Error("The page's server does not answer. Is `conceptserve review` running?");
  });
  const content = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(content.message), { reason: content.reason });
  return content;
}

function draw() {
  showAnswer(answer, corrections(), apply);
  // Not `disabled`: that would drop the keyboard's focus.
  byId("undo").setAttribute("aria-disabled", history.length < 2);
  for (const id of ["reset", "remember"]) byId(id).setAttribute("aria-disabled", !corrections().size);
  byId("status").textContent = "";
}

async function refresh(steps = history) {
  if (!state) return;
  history = steps;
  const [turn, mode] = [++latest, byId("mode").value];
  const ask = { state, corrections: [...corrections()], mode: can("guard") ? mode : null };
  try {
    const reply = await call("intervene", { ...ask, explain: can("contributions"), recall: can("memory") });
    if (turn !== latest) return;
    [answer, shown] = [reply, { history, mode }];
    showError(null);
  } catch (error) {
    if (turn !== latest) return;
    history = shown.history;
    byId("mode").value = shown.mode;
    showError(error.message);
  }
  draw();
}

async function start(readInput) {
  const turn = ++latest;
  [state, answer, history] = [null, null, [new Map()]];
  shown = { history, mode: byId("mode").value };
  showError(null);
  draw();
  try {
    const input = await readInput();
    const first = await call("predict", input);
    const source = input.image && (await pictureOf(input));
    if (turn !== latest) return;
    if (source) Object.assign(byId("picture"), { src: source, hidden: false });
    state = first.state;
    await refresh();
  } catch (error) {
    if (turn !== latest) return;
    if (error.reason?.includes("FRAME")) byId("frame-choice").hidden = false;
    showError(error.message);
  }
}

async function pictureOf(input) {
  const probe = Object.assign(new Image(), { src: `data:${file.type};base64,${input.image}` });
  const drawable = input.frame === null && (await probe.decode().then(() => true, () => false));
  return drawable ? probe.src : `data:image/png;base64,${(await call("preview", input)).png}`;
}

function openFile(chosen, frame = null) {
  if (!chosen || model.features.length) return;
  file = chosen;
  byId("file-name").textContent = file.name;
  byId("picture").hidden = true;
  byId("frame-choice").hidden = frame === null;
  byId("frame").value = frame ?? "";
  start(async () => ({ image: await base64Of(chosen), frame }));
}

function base64Of(chosen) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${chosen.name} cannot be read.`));
    reader.readAsDataURL(chosen);
  });
}

// Drops from `set` whatever a new statement about `name` would contradict.
function makeRoom(set, group, name) {
  const whole = group.exclusive || name === group.name;
  for (const each of [group.name, ...(whole ? group.concepts : [name])]) set.delete(each);
}

function toggle(group, name, value) {
  const next = new Map(corrections());
  const wasSet = next.get(name) === value;
  makeRoom(next, group, name);
  if (!wasSet) next.set(name, value);
  refresh([...history, next]);
}

function apply(remembered) {
  const next = new Map(corrections());
  const groupOf = (name) => model.groups.find((group) => group.name === name || group.concepts.includes(name));
  for (const [name] of remembered) makeRoom(next, groupOf(name), name);
  for (const [name, value] of remembered) {
    // Other clients may name a group and its member; the page's buttons go by concept.
    const member = `${name}::${value}`;
    if (value !== CANNOT_JUDGE && groupOf(name).concepts.includes(member)) next.set(member, true);
    else next.set(name, value);
  }
  refresh([...history, next]);
}

function undo() {
  if (history.length > 1) refresh(history.slice(0, -1));
}

async function remember() {
  if (!corrections().size) return;
  try {
    const { id } = await call("remember", { state, corrections: [...corrections()] });
    await refresh();
    byId("status").textContent = `Remembered as entry ${id}.`;
  } catch (error) {
    showError(error.message);
  }
}

function onKey(event) {
  if (event.target.matches("select, input:not([type=file])")) return;
  const command = event.ctrlKey || event.metaKey;
  if (command && !event.shiftKey && event.key === "z") undo();
  else if (!command && !event.altKey && event.key.toLowerCase() === "n") focusGroup(answer?.next[0]);
  else return;
  event.preventDefault();
}

function listen() {
  byId("file").addEventListener("change", ({ target }) => {
    openFile(target.files[0]);
    target.value = ""; // So that the same file can be chosen again.
  });
  byId("frame").addEventListener("change", ({ target }) => openFile(file, target.valueAsNumber || 0));
  byId("mode").addEventListener("change", () => refresh());
  byId("undo").addEventListener("click", undo);
  byId("reset").addEventListener("click", () => corrections().size && refresh([...history, new Map()]));
  byId("remember").addEventListener("click", remember);
  document.addEventListener("keydown", onKey);
  document.addEventListener("paste", (event) => openFile(event.clipboardData.files[0]));
  for (const kind of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(kind, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", kind === "dragover");
      if (kind === "drop") openFile(event.dataTransfer.files[0]);
    });
  }
}

try {
  model = await call("describe");
  buildGroups(model.groups, toggle);
  const readRow = buildFeatures(model.features, model.capabilities.includes("missing_values"));
  byId("row-input").addEventListener("submit", (event) => {
    event.preventDefault();
    start(() => ({ features: readRow() }));
  });
  byId("row-input").hidden = !model.features.length;
  byId("image-input").hidden = model.features.length > 0;
  byId("mode-choice").hidden = !can("guard");
  byId("remember").hidden = !can("memory");
  byId("model").textContent = model.name;
  listen();
  draw();
} catch (error) {
  showError(error.message);
}
