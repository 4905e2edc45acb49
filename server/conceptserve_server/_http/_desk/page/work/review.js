// The open case: its answer under the corrections so far, its picture, and the advice on it.

import { call, problemOf } from "./api.js";
import { refreshCase, takeCase } from "./confirming.js";
import { fromMessages, groupOf, merged, toggled, toMessages } from "./corrections.js";
import { isFetched } from "./items.js";
import { can, decisionOf, emptinessOf, hasPicture, stampOf } from "./model.js";
import { taskOf } from "./tasks.js";

/** Sends `change`. A part that is fetched apart is null, or has `value` or `problem`, or neither while it loads. */
export class Review extends EventTarget {
  answer = null;
  problem = null;
  isBusy = false;
  note = "";
  input = null;
  picture = null;
  heat = null;
  whatIf = null;
  memory = null;
  /** By field: what is wrong with what the reviewer typed there. */
  typos = new Map();
  // Replies can arrive out of order. Only that of the latest request counts.
  #turn = 0;
  #isLoaded = false;

  constructor(list, item, mode) {
    super();
    Object.assign(this, { list, item, mode, model: list.model });
  }

  get task() {
    return taskOf(this.model);
  }

  get hasPicture() {
    return hasPicture(this.model, this.item);
  }

  get corrections() {
    return this.item.steps.at(-1);
  }

  get emptiness() {
    return this.answer && emptinessOf(this.model, this.answer, this.corrections);
  }

  get decision() {
    return this.answer && !this.emptiness ? decisionOf(this.answer) : null;
  }

  /** What Confirm would store. */
  get label() {
    return this.item.chosen ?? this.decision;
  }

  get canConfirm() {
    // The reviewer's own label needs no answer, but the model's must be the one on the screen.
    const isSeen = this.item.chosen !== null || (!this.isBusy && (!this.hasPicture || this.picture?.value));
    return Boolean(this.label && this.item.first && !this.item.draft && isSeen && !this.typos.size);
  }

  /** The reviewer needs the picture to type its row or its sentence, or to mend those. */
  get #isPreviewedFirst() {
    return (this.model.row || this.model.text) && this.item.fileId;
  }

  async load() {
    const { list, item } = this;
    const turn = this.#begin();
    this.#isLoaded = false;
    try {
      const isDue = !this.picture || this.picture.problem?.passing;
      if (this.#isPreviewedFirst && isDue) this.#part("picture", () => this.#preview());
      if (item.draft) return this.#end(turn, null);
      if (isFetched(item)) await this.#fetch();
      if (!list.isAnswered(item)) await list.predict(item);
      if (turn !== this.#turn) return;
      this.#followModel();
      // The review goes on without the store. Confirming will tell of its failure, or of a conflict.
      if (list.stores && !isFetched(item))
        refreshCase(list, item).then(
          (isNews) => isNews && this.load(),
          () => {},
        );
      if (this.hasPicture && !this.picture?.value && !this.#isPreviewedFirst)
        this.#part("picture", () => this.#preview());
      this.#isLoaded = true;
      await this.refresh();
    } catch (error) {
      this.#end(turn, null, problemOf(error));
    }
  }

  async #fetch() {
    const { list, item } = this;
    const { case: stored, state, input } = await call("GetCase", { key: item.key, withInput: true });
    Object.assign(item, { state, stamp: stampOf(stored.prediction), problem: null });
    this.input = input;
    takeCase(list, item, stored);
    list.save(item);
  }

  #followModel() {
    if (stampOf(this.model) !== stampOf(this.list.model)) this.heat = null;
    this.model = this.list.model;
    const isKnown = ([name]) => groupOf(this.model, name);
    const gone = this.corrections.filter((each) => !isKnown(each)).map(([name]) => name);
    if (gone.length) this.note = `This version of the model has no ${gone.join(", ")}, so that correction is left out.`;
    this.item.steps = this.item.steps.map((step) => step.filter(isKnown));
  }

  async #preview() {
    const { list, item } = this;
    const { model, image, pixels, signal, graph, frame } = (this.input ??= await list.fileOf(item));
    return call("Preview", { model, version: this.model.version, image, pixels, signal, graph, frame });
  }

  /** Asks for the answer again. */
  async refresh() {
    // Otherwise `load` is under way or has failed, and will ask once it has a state.
    if (!this.#isLoaded) return this.#changed();
    const turn = this.#begin();
    try {
      const { prediction } = await this.#intervene().catch(async (error) => {
        if (error.passing || turn !== this.#turn) throw error;
        // After a restart, the state's version or the key that signed it may be gone.
        await this.list.predict(this.item);
        this.#followModel();
        return this.#intervene();
      });
      this.#end(turn, prediction);
    } catch (error) {
      this.#end(turn, null, problemOf(error));
    }
  }

  #intervene() {
    const { model } = this;
    const advice = { suggest: {}, recall: can(model, "memory") };
    if (can(model, "contributions")) advice.explain = { classes: this.task.explained(model) };
    return call("Intervene", { ...this.#question(), advice });
  }

  #question() {
    const mode = can(this.model, "guard") ? this.mode : null;
    return { state: this.item.state, corrections: toMessages(this.corrections), mode };
  }

  #begin() {
    [this.isBusy, this.whatIf, this.memory] = [true, null, null];
    this.#changed();
    return ++this.#turn;
  }

  #end(turn, answer, problem = null) {
    if (turn !== this.#turn) return;
    Object.assign(this, { answer, problem, isBusy: false });
    this.#changed();
  }

  async #part(name, fetchValue, fields = {}) {
    const part = (this[name] = fields);
    this.#changed();
    try {
      part.value = await fetchValue();
    } catch (error) {
      part.problem = problemOf(error);
    }
    this.#changed();
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }

  #step(steps) {
    this.item.steps = steps;
    this.list.save(this.item);
    return this.refresh();
  }

  toggle(name, value) {
    this.#step([...this.item.steps, toggled(this.model, this.corrections, name, value)]);
  }

  apply(added) {
    this.#step([...this.item.steps, merged(this.model, this.corrections, added)]);
  }

  undo() {
    if (this.item.steps.length > 1) this.#step(this.item.steps.slice(0, -1));
  }

  replaceCorrections(corrections) {
    this.#step([...this.item.steps, corrections]);
  }

  /** Chooses a label. Choosing it again goes back to the model's. */
  choose(label) {
    this.setLabel(label === this.item.chosen && !this.item.confirmation ? null : label);
    this.askWhatIfChosen();
  }

  /** With null, the label is the model's. */
  setLabel(label) {
    this.item.chosen = label;
    this.list.save(this.item);
  }

  /** While a field has a `problem`, the case cannot be confirmed without what was meant there. */
  setTypo(field, problem) {
    if (problem) this.typos.set(field, problem);
    else this.typos.delete(field);
    this.#changed();
  }

  askWhatIfChosen() {
    const { task, decision, item } = this;
    const target =
      item.chosen && decision && !task.isSame(item.chosen, decision) && task.targetOf(item.chosen, decision);
    if (target) this.askWhatIf(target);
  }

  /** Changes the input, and drops what the model said of the old one. */
  edit(changes) {
    Object.assign(this.item, { state: null, stamp: null, key: "", first: null, problem: null }, changes);
    Object.assign(this, { answer: null, heat: null });
    if (!this.#isPreviewedFirst || "frame" in changes || "described" in changes)
      Object.assign(this, { input: null, picture: null });
    this.list.save(this.item);
    return this.load();
  }

  askWhatIf(target) {
    const search = async () => {
      const reply = await call("Counterfactual", { ...this.#question(), target });
      const [corrections, proposal] = [reply.corrections, reply.proposal ?? []].map((c) => fromMessages(this.model, c));
      return { found: reply.found, corrections, proposal, decision: reply.found && decisionOf(reply.prediction) };
    };
    this.#part("whatIf", search, { target });
  }

  askHeat() {
    this.#part("heat", async () => {
      const input = isFetched(this.item) ? this.input : await this.list.inputOf(this.item);
      const request = { ...input, version: this.model.version, heatMaps: true };
      return (await call("Predict", request)).prediction.heatMaps;
    });
  }

  remember() {
    const { state, corrections } = this.#question();
    if (state && corrections.length) this.#part("memory", () => call("Remember", { state, corrections }));
  }

  /** Tries again whatever failed for a passing reason. */
  recover() {
    if (this.heat?.problem?.passing) this.askHeat();
    if (!this.isBusy && (this.problem?.passing || this.picture?.problem?.passing)) this.load();
  }
}
