// Logs in, opens that person's desk, and puts it away again.

import { Desk } from "./desk.js";
import { ask, byId, onClick, say, show } from "./view/dom.js";
import { call, calls, forgetKey, savedKey, saveKey } from "./work/api.js";
import { isOnlyHere } from "./work/items.js";
import { Storage } from "./work/storage.js";
import { counted } from "./work/wording.js";
import { Worklist } from "./work/worklist.js";

const otherTabs = new BroadcastChannel("conceptserve-desk");

function halt(message) {
  show("desk", false);
  show("halt", true);
  say("halt-message", message);
}

function whoIsCalling() {
  return call("GetCaller").catch((error) => {
    // The first release of the server does not say.
    if (error.code === "unimplemented") return { name: "" };
    throw error;
  });
}

/** Resolves to the caller, once the server takes this tab's key or needs none. */
async function logIn() {
  const input = byId("key");
  for (;;) {
    try {
      if (!/^[ -~]*$/.test(savedKey() ?? ""))
        throw new Error("A key has only ASCII letters, digits and signs. Copy it again.");
      const caller = await whoIsCalling();
      input.value = "";
      show("log-in", false);
      return caller;
    } catch (error) {
      if (error.status !== 401 && byId("log-in").hidden) throw error;
      say("key-problem", savedKey() && error.message);
      input.setAttribute("aria-invalid", Boolean(savedKey()));
      forgetKey();
    }
    show("log-in", true);
    input.select();
    await new Promise((resume) => byId("log-in").addEventListener("submit", resume, { once: true }));
    saveKey(input.value.trim());
  }
}

async function chooseModel() {
  const { models } = await call("ListModels", { pageSize: 1000 });
  if (!models.length) throw new Error("The server has no model yet.");
  const asked = new URLSearchParams(location.search).get("model");
  const model = asked ? models.find(({ name }) => name === asked) : models[0];
  const choice = byId("models");
  choice.append(...models.map(({ name }) => new Option(name, name)));
  choice.value = model?.name;
  choice.addEventListener("change", () => (location.search = new URLSearchParams({ model: choice.value })));
  show("models", models.length > 1 || !model);
  if (!model) throw new Error(`The server has no model named ${asked}. Choose one above.`);
  return model;
}

/** Asks before clearing, since some work may be nowhere else. Resolves to the answer's position. */
async function askToClear(storage, title, answers) {
  const items = await storage.all("items");
  const unsaved = items.filter(isOnlyHere).length;
  const loss = unsaved
    ? `Your work on ${counted(unsaved, "case")} is only here: export it before you clear.`
    : "What the case store has is not touched.";
  return ask(title, `This browser keeps ${counted(items.length, "case")} for you, with their inputs. ${loss}`, answers);
}

async function start() {
  const caller = await logIn();
  say("person", caller.name);
  say("role", caller.role && `(${caller.role})`);
  const model = await chooseModel();
  const storage = await Storage.open(caller.name).catch((error) => {
    throw new Error(
      `The browser does not let the desk keep a worklist (${error.name}). Allow this site to store data.`,
    );
  });
  const desk = new Desk(new Worklist(storage, caller, model));
  const tell = (event) => otherTabs.postMessage({ event, person: caller.name, model: model.name });

  // A reload leaves nothing of the last person on the page or in memory.
  async function leave({ clears, logsOut }) {
    desk.stop();
    tell(logsOut ? "left" : "cleared");
    if (logsOut) forgetKey();
    if (clears) await storage.erase();
    location.reload();
  }
  onClick("clear", async () => {
    if ((await askToClear(storage, "Clear this browser?", ["Clear"])) === 0) leave({ clears: true });
  });
  onClick("log-out", async () => {
    const answer = await askToClear(storage, "Log out?", ["Clear and log out", "Keep my worklist and log out"]);
    if (answer >= 0) leave({ clears: answer === 0, logsOut: true });
  });
  calls.addEventListener("refused", () => location.reload(), { once: true });
  otherTabs.addEventListener("message", ({ data }) => {
    if (data.person !== caller.name || (data.event === "opened" && data.model !== model.name)) return;
    // Two tabs on one worklist would overwrite each other's work.
    desk.stop();
    storage.close();
    show("log-out", false);
    halt(
      data.event === "opened"
        ? "This worklist is now open in another tab."
        : "The worklist was put away in another tab.",
    );
    if (data.event !== "left") return;
    forgetKey();
    location.reload();
  });
  tell("opened");
  await desk.start();
  show("log-out", savedKey());
  for (const id of ["desk", "show-keys"]) show(id, true);
}

calls.addEventListener("busy", () => show("busy", calls.running));
byId("log-in").addEventListener("submit", (event) => event.preventDefault());
onClick("reload", () => location.reload());
start().catch((error) => halt(error.message));
