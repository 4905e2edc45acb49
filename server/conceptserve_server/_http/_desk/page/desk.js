// The desk at work: which case is open, and what follows each of the reviewer's actions.

import { readFiles } from "./files/intake.js";
import { answerView } from "./view/answer.js";
import { conceptsView } from "./view/concepts.js";
import { byId, say, show } from "./view/dom.js";
import { listenToHeat } from "./view/heat.js";
import { listenToKeys } from "./view/keys.js";
import { labelsView } from "./view/labels.js";
import { pictureView } from "./view/picture.js";
import { reasonsView } from "./view/reasons.js";
import { recordingView } from "./view/recording.js";
import { rowView } from "./view/row.js";
import { settleView } from "./view/settle.js";
import { subjectView } from "./view/subject.js";
import { textView } from "./view/text.js";
import { listedItems, setFolded, worklistView } from "./view/worklist.js";
import { confirm, sendUnsent } from "./work/confirming.js";
import { inOrder, isSettled, statusOf } from "./work/items.js";
import { Review } from "./work/review.js";

const RECOVER_EVERY_MS = 3000;
// Drawing after each answer would take longer than the answers do.
const PROGRESS_EVERY_MS = 400;

// The case store groups and erases by id, so two unnamed cases must not get the same one.
const timedId = (kind) => `${kind} ${new Date().toISOString().replace("T", " ")}`;

export class Desk {
  review = null;
  mode = "MODE_GUARDED";
  /** What was wrong with the files that were last added. */
  problems = [];
  #frame = null;
  #progress = null;
  #timer = null;
  #adding = 0;

  constructor(list) {
    this.list = list;
    this.drawList = worklistView(this);
    const ofInput = [subjectView, pictureView, textView, recordingView, rowView];
    this.views = [...ofInput, answerView, conceptsView, reasonsView, labelsView, settleView].map((view) => view(this));
    listenToHeat(this);
    listenToKeys(this);
    list.addEventListener("change", () => this.draw());
    list.addEventListener("answered", () => {
      this.#progress ??= setTimeout(() => {
        this.#progress = null;
        this.draw();
      }, PROGRESS_EVERY_MS);
    });
  }

  async start() {
    const { list } = this;
    await list.load();
    const place = await list.storage.get("settings", list.model.name);
    this.mode = place?.mode ?? this.mode;
    this.open(list.items.find(({ id }) => id === place?.open));
    this.#timer = setInterval(() => this.#recover(), RECOVER_EVERY_MS);
    sendUnsent(list);
    this.#triage();
  }

  stop() {
    clearInterval(this.#timer);
    this.list.stop();
    this.review = null;
  }

  #recover() {
    this.review?.recover();
    sendUnsent(this.list);
    if (this.list.waiting) this.#triage();
  }

  async #triage() {
    await this.list.triage();
    if (!this.review && !this.list.waiting && !this.#adding)
      this.open(inOrder(this.list.items).find((item) => !isSettled(item)));
  }

  draw() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      const { review, list } = this;
      const { name, version } = review?.model ?? list.model;
      say("model", [byId("models").hidden && name, version && `version ${version}`].filter(Boolean).join(", "));
      for (const id of ["subject", "judgement", "reasons"]) show(id, review);
      this.drawList();
      if (review) this.views.forEach((view) => view(review));
    });
  }

  open(item) {
    this.draw();
    if (!item || item === this.review?.item) return;
    this.review = new Review(this.list, item, this.mode);
    this.review.addEventListener("change", () => this.draw());
    this.review.load();
    setFolded(true);
    scrollTo(0, 0);
    this.#keepPlace();
  }

  #keepPlace() {
    const place = { open: this.review.item.id, mode: this.mode };
    this.list.keep(({ settings }) => settings.put(place, this.list.model.name));
  }

  setMode(mode) {
    this.mode = this.review.mode = mode;
    this.review.refresh();
    this.#keepPlace();
  }

  neighbour(step) {
    const items = listedItems(this.list);
    return items[items.indexOf(this.review?.item) + step];
  }

  move(step) {
    const item = this.neighbour(step);
    if (item) say("announcement", `Case ${item.caseId}`);
    this.open(item);
  }

  /** Confirms the open case. If that holds, opens the next that is still to do. */
  async confirm() {
    const { review, list } = this;
    if (!review?.canConfirm) return;
    const { item, label } = review;
    const items = listedItems(list);
    await confirm(list, item, review);
    if (review !== this.review) return;
    if (statusOf(item) !== "confirmed")
      return requestAnimationFrame(() => byId("settle").scrollIntoView({ block: "nearest" }));
    const at = items.indexOf(item);
    const next = [...items.slice(at + 1), ...items.slice(0, at + 1)].find((each) =>
      ["open", "waiting"].includes(statusOf(each)),
    );
    say(
      "announcement",
      `Confirmed ${review.task.spoken(label)}. ${next ? `Case ${next.caseId}` : "No open case is left."}`,
    );
    this.open(next);
  }

  /** Ends a dispute with this label and these corrections. */
  async settle({ label, corrections }) {
    const { review, list } = this;
    if (corrections !== review.corrections) review.replaceCorrections(corrections);
    await confirm(list, review.item, { label, corrections }, true);
    byId("confirm").focus({ preventScroll: true });
  }

  report(problems) {
    this.problems = problems;
    this.draw();
  }

  async #add(adding) {
    this.report([]);
    this.#adding++;
    try {
      const items = await adding();
      if (items.length) byId("search").value = "";
      // Of several, the first to open is known only when all have an answer.
      if (items.length === 1) this.open(items[0]);
      else if (items.length && this.review && statusOf(this.review.item) === "confirmed") this.review = null;
    } catch (error) {
      this.report([...this.problems, error.message]);
    }
    this.#adding--;
    this.draw();
    this.#triage();
  }

  addFiles(files, changes = {}) {
    this.#add(async () => {
      const { entries, problems } = await readFiles(this.list.model, await files);
      const before = this.list.items.length;
      const items = await this.list.add(entries.map((entry) => ({ ...entry, ...changes })));
      const repeats = items.length - (this.list.items.length - before);
      this.report(
        repeats && items.length > 1
          ? [...problems, `Already in the worklist: ${repeats} of ${items.length}.`]
          : problems,
      );
      return items;
    });
  }

  addPasted(files) {
    // Every screenshot is called image.png.
    this.addFiles(files, files.length === 1 && files[0].path === "image.png" ? { caseId: timedId("pasted") } : {});
  }

  /** Adds a row or a text for the reviewer to type; or a text that was pasted. */
  addTyped(pasted = "") {
    const { model } = this.list;
    const [text, row] = [model.text ? pasted : null, model.features || model.row ? [] : null];
    const caseId = timedId(pasted ? "pasted" : "typed");
    this.#add(() => this.list.add([{ caseId, text, row, draft: Boolean(row || !pasted) }]));
  }

  addFrame({ caseId, source, fileId, row, unclear }, frame) {
    const known = this.list.items.find((item) => item.fileId === fileId && item.frame === frame);
    this.#add(async () => (known ? [known] : this.list.add([{ caseId, source, fileId, frame, row, unclear }])));
  }

  fetchStored() {
    this.#add(async () => {
      const items = await this.list.fetchStored();
      this.review?.refresh(); // It may have taken on another reviewer's corrections.
      if (!items.length) this.report(["The store has no other open or disputed case."]);
      return items;
    });
  }

  remove(item) {
    const next = this.neighbour(1) ?? this.neighbour(-1);
    this.review = null;
    this.list.remove(item);
    this.open(next);
  }
}
