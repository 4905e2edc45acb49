// The list of cases, its progress, and the ways to add to it.

import { exportWorklist } from "../files/export.js";
import { chosenFiles, droppedFiles } from "../files/intake.js";
import { inOrder, statusOf } from "../work/items.js";
import { can, kindOf } from "../work/model.js";
import { taskOf } from "../work/tasks.js";
import { counted } from "../work/wording.js";
import { button, byId, element, enable, fill, onClick, say, show } from "./dom.js";

// The browser is slow with thousands of rows, so only those around the open case are drawn.
const ROWS_DRAWN = 200;
const STATUS_WORDS = {
  waiting: "waiting",
  draft: "edited",
  open: "",
  referred: "referred",
  problem: "no answer",
  unsent: "not stored",
  disputed: "disputed",
  confirmed: "✓ confirmed",
};

// By the kind of input: what to drop, and what that can be.
const WELCOME = {
  image: ["pictures or a folder", "JPEG, PNG, TIFF, DICOM and more; or paste a picture."],
  features: ["a table", "A CSV file with a row for each case; or type in a new row."],
  text: ["texts or a table", "A .txt file for each case, or a CSV file with a column “text”; or type or paste a text."],
  signal: ["recordings or a folder", "EDF, CSV or NumPy files; or WFDB records, each as its .hea and .dat together."],
  graph: ["graphs or a folder", "A .json file for each case, in networkx's node-link form."],
  captioner: ["pictures or a folder", "The model describes each in a sentence, which you can edit; or type a text."],
};

function describe(model, item) {
  const status = statusOf(item) === "open" && item.first.reasons.length ? "referred" : statusOf(item);
  const { spoken, brief } = taskOf(model);
  const [given, decision] = [(item.unsent ?? item.confirmation)?.label, item.first?.decision];
  const label = given ? spoken(given) : decision ? `${spoken(decision)} ${brief(item.first)}`.trim() : "";
  const name = item.caseId || (item.key ? `No id (${item.key.slice(0, 8)})` : "No id");
  return { status, label, name: item.frame === null ? name : `${name}, frame ${item.frame}` };
}

/** The cases that match the search, in the order of work. */
export function listedItems({ items, model }) {
  const sought = byId("search").value.trim().toLowerCase();
  const matches = ({ name, label, status }) =>
    `${name} ${label} ${STATUS_WORDS[status]}`.toLowerCase().includes(sought);
  return inOrder(sought ? items.filter((item) => matches(describe(model, item))) : items);
}

export function setFolded(isFolded) {
  byId("worklist").classList.toggle("folded", isFolded);
  byId("fold").setAttribute("aria-expanded", !isFolded);
}

export function worklistView(desk) {
  const { list } = desk;
  let rows = new Map();
  let current = null;

  for (const kind of ["files", "folder"]) {
    onClick(`add-${kind}`, () => byId(kind).click());
    byId(kind).addEventListener("change", ({ target }) => {
      desk.addFiles(chosenFiles(target.files));
      target.value = ""; // So that the same file can be chosen again.
    });
  }
  for (const kind of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(kind, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dragging", kind === "dragover");
      if (kind === "drop") desk.addFiles(droppedFiles(event.dataTransfer));
    });
  }
  document.addEventListener("paste", ({ clipboardData, target }) => {
    // A copied spreadsheet cell comes with a picture of itself.
    if (target.matches("input, textarea")) return;
    const text = list.model.text && clipboardData.getData("text/plain");
    if (text?.trim()) desk.addTyped(text);
    else if (clipboardData.files.length) desk.addPasted(chosenFiles(clipboardData.files));
  });
  onClick("add-row", () => desk.addTyped());
  onClick("fetch", () => desk.fetchStored());
  onClick("export", () => list.items.length && exportWorklist(list));
  onClick("fold", () => setFolded(!byId("worklist").classList.contains("folded")));
  byId("search").addEventListener("input", () => list.changed());

  function rowOf(item) {
    const parts = [element("span", "id", element("bdi", "")), element("span", "note"), element("span", "status")];
    const row =
      rows.get(item) ??
      element(
        "li",
        "",
        button("", () => desk.open(item), ...parts),
      );
    const { name, label, status } = describe(list.model, item);
    const [id, answer, word] = row.firstChild.children;
    say(id.firstChild, name);
    say(answer, label);
    say(word, STATUS_WORDS[status]);
    word.className = `status ${status}`;
    row.firstChild.setAttribute("aria-current", item === desk.review?.item);
    row.firstChild.tabIndex = -1;
    return row;
  }

  function drawRows() {
    const [items, open] = [listedItems(list), desk.review?.item];
    const start = Math.max(0, Math.min(items.indexOf(open) - ROWS_DRAWN / 2, items.length - ROWS_DRAWN));
    rows = new Map(items.slice(start, start + ROWS_DRAWN).map((item) => [item, rowOf(item)]));
    const [cases, focused] = [byId("cases"), document.activeElement];
    const hasFocus = cases.contains(focused);
    fill(
      "cases",
      [...rows.keys()].map(({ id }) => id),
      () => rows.values(),
    );
    // The list is one stop for Tab.
    const stop = (rows.get(open) ?? cases.firstChild)?.firstChild;
    if (stop) stop.tabIndex = 0;
    if (hasFocus) (open === current && focused.isConnected ? focused : stop)?.focus({ preventScroll: true });
    if (open !== current) rows.get(open)?.scrollIntoView({ block: "nearest" });
    current = open;
    const part = `Showing ${start + 1} to ${start + rows.size} of ${items.length}. Search for any other.`;
    say("list-more", items.length > rows.size ? part : !items.length && list.items.length && "No case matches.");
  }

  function drawWelcome() {
    const [things, kinds] = WELCOME[can(list.model, "captioner") ? "captioner" : kindOf(list.model)];
    const count = list.items.length;
    show("welcome", !desk.review);
    say(
      "welcome-title",
      list.waiting ? "The model is reading the cases" : count ? "Choose a case" : `Drop ${things} here`,
    );
    const rows = list.model.row ? " Each case also needs its row: add a CSV file that has them, or type it in." : "";
    say("welcome-text", `${count ? "" : kinds + rows} The cases that most need a person come first.`);
  }

  return () => {
    const { items, model, waiting } = list;
    const count = (status) => items.filter((item) => statusOf(item) === status).length;
    const [done, unsent, disputed] = ["confirmed", "unsent", "disputed"].map(count);
    say("progress-text", items.length ? `${done} of ${items.length} confirmed` : "No cases");
    Object.assign(byId("progress"), { max: items.length || 1, value: done });
    const statuses = [waiting && `${counted(waiting, "case")} to be read.`, disputed && `${disputed} disputed.`];
    say("list-status", statuses.filter(Boolean).join(" "));
    const delay = list.delay && `${list.delay} The desk keeps trying.`;
    const failed = items.some((item) => item.unsent?.problem) && `${counted(unsent, "confirmation")} not stored yet.`;
    say("list-problem", [list.storageProblem, delay, failed].filter(Boolean).join(" "));
    show("intake-problems", desk.problems.length);
    const dismiss = () => button("quiet", () => desk.report([]), "Dismiss");
    fill("intake-problems", desk.problems, () => [...desk.problems.map((text) => element("p", "", text)), dismiss()]);
    say("add-files", model.features ? "Add table" : "Add files");
    show("add-folder", !model.features);
    say("add-row", model.text ? "New text" : model.features && "New row");
    show("fetch", can(model, "cases") && list.may("ListCases"));
    show("search", items.length);
    enable("export", items.length);
    drawRows();
    drawWelcome();
  };
}
