// One person's cases for one model: keeps them in the browser, and gets each its first answer.

import { readDescription, readRow } from "../files/numbers.js";
import { call, problemOf } from "./api.js";
import { takeCase } from "./confirming.js";
import { fromMessages } from "./corrections.js";
import { inOrder, isFetched, newItem } from "./items.js";
import { can, stampOf, summaryOf } from "./model.js";

const LANES = 2;
const FETCHED_AT_ONCE = 200;
const COPIED_AT_ONCE_BYTES = 32 << 20;
// In base64, a much larger one is a longer string than a browser can hold.
const LARGEST_FILE_MIB = 256;

/** Sends `change`, or `answered` where a case has only got its first answer. */
export class Worklist extends EventTarget {
  items = [];
  /** Why the waiting cases get no answer just now. */
  delay = null;
  /** Why the browser could not keep a change. */
  storageProblem = null;
  #waiting = [];
  #predicting = new Map();
  #triage = null;

  constructor(storage, caller, model) {
    super();
    Object.assign(this, { storage, caller, model });
  }

  async load() {
    this.items = (await this.storage.all("items")).filter((item) => item.model === this.model.name);
    const isDue = (item) => !item.confirmation && !item.problem && !item.draft && !isFetched(item);
    this.#waiting = inOrder(this.items).filter((item) => isDue(item) && !this.isAnswered(item));
  }

  get waiting() {
    return this.#waiting.length + this.#predicting.size;
  }

  may(rpc) {
    return this.caller.rpcs?.includes(rpc) ?? true;
  }

  /** Whether confirmations go to the server's case store. */
  get stores() {
    return can(this.model, "cases") && this.may("ConfirmCase");
  }

  /** Whether its answer is from the model that is served now. */
  isAnswered(item) {
    return item.stamp === stampOf(this.model) && Boolean(item.key || !this.stores);
  }

  /** Adds new items, each with its `file`, or list of files, if it has any. Returns for each the item in the list. */
  async add(entries) {
    const known = new Map(this.items.map((item) => [item.identity, item]));
    let position = this.items.reduce((last, item) => Math.max(last, item.position), 0);
    let [part, bytes] = [new Map(), 0];
    const listed = [];
    for (const { file, ...fields } of entries) {
      let item = fields.identity && known.get(fields.identity);
      if (!item) {
        item = newItem({ ...fields, model: this.model.name, position: ++position });
        if (file) item.fileId = item.id;
        known.set(item.identity, item);
        part.set(item, file && (await (Array.isArray(file) ? Promise.all(file.map(copyOf)) : copyOf(file))));
        for (const each of [file ?? []].flat()) bytes += each.size;
      }
      listed.push(item);
      if (bytes < COPIED_AT_ONCE_BYTES && listed.length < entries.length) continue;
      await this.#addPart(part);
      [part, bytes] = [new Map(), 0];
    }
    return listed;
  }

  async #addPart(part) {
    const items = [...part.keys()];
    const change = (stores) => {
      for (const [item, file] of part) {
        stores.items.put(item, item.id);
        if (file) stores.files.put(file, item.id);
      }
    };
    await this.storage.write(change).catch((error) => {
      throw new Error(
        `The browser can keep no more (${error.name}), so ${items[0].caseId} and the cases after it were not added.`,
      );
    });
    this.items = this.items.concat(items);
    this.#waiting = this.#waiting.concat(items.filter((item) => !item.first && !item.draft));
    this.changed();
  }

  /** Adds the store's disputed cases, and its most doubtful open ones that are not here yet. */
  async fetchStored() {
    const here = new Map(this.items.map((item) => [item.key, item]));
    const entries = [];
    for (const status of ["CASE_STATUS_DISPUTED", "CASE_STATUS_OPEN"]) {
      const request = { model: this.model.name, status, doubtfulFirst: true, pageToken: "" };
      do {
        const page = await call("ListCases", request);
        for (const stored of page.cases) {
          const item = here.get(stored.key);
          if (!item) entries.push(this.#entryOf(stored));
          else if (takeCase(this, item, stored)) this.save(item);
        }
        request.pageToken = page.nextPageToken;
      } while (request.pageToken && entries.length < FETCHED_AT_ONCE);
    }
    return this.add(entries);
  }

  #entryOf(stored) {
    const { key, caseId, caller, prediction, corrections } = stored;
    const entry = newItem({ key, caseId, identity: key, source: `Case store${caller && `, from ${caller}`}` });
    entry.first = summaryOf(this.model, prediction);
    if (!takeCase(this, entry, stored)) entry.steps = [fromMessages(this.model, corrections)];
    return entry;
  }

  save(item, durability) {
    this.changed();
    return this.#put(item, durability);
  }

  async #put(item, durability) {
    if (this.items.includes(item)) await this.keep(({ items }) => items.put(item, item.id), durability);
  }

  remove(item) {
    const others = (each) => each !== item;
    [this.items, this.#waiting] = [this.items.filter(others), this.#waiting.filter(others)];
    this.keep(({ items, files }) => {
      items.delete(item.id);
      if (item.fileId && !this.items.some((each) => each.fileId === item.fileId)) files.delete(item.fileId);
    });
  }

  /** Writes a change that the page shows already. */
  async keep(change, durability) {
    try {
      await this.storage.write(change, durability);
    } catch (error) {
      this.storageProblem = `The browser could not keep a change (${error.name}). Export the worklist before you reload.`;
      this.changed();
    }
  }

  /** Lets go of every case, so that no reply that is on its way writes one back. */
  stop() {
    [this.items, this.#waiting] = [[], []];
  }

  changed() {
    this.dispatchEvent(new Event("change"));
  }

  /** The item's input, as the fields of a PredictRequest. */
  async inputOf(item) {
    if (isFetched(item)) return (await call("GetCase", { key: item.key, withInput: true })).input;
    const row = item.row && { [this.model.row ? "row" : "features"]: readRow(this.model, item) };
    // Once a captioner has described a picture, its sentence is the input.
    const isFile = item.fileId && typeof item.text !== "string";
    const given = isFile ? await this.fileOf(item) : { text: item.text ?? undefined };
    return { model: this.model.name, ...given, caseId: item.caseId, ...row };
  }

  /** The model's name, and the picture, recording or graph that this browser keeps for the item. */
  async fileOf({ fileId, frame, described }) {
    const model = this.model.name;
    const kept = await this.storage.get("files", fileId);
    if (this.model.graph) return { model, graph: await base64Of(kept) };
    if (!Array.isArray(kept)) return { model, image: await base64Of(kept), frame };
    const sent = async (file) => ({ name: file.name, content: await base64Of(file) });
    return { model, signal: { files: await Promise.all(kept.map(sent)), ...readDescription(described) } };
  }

  /** Gets the item a new state and first answer. Throws if there is none. */
  predict(item) {
    if (!this.#predicting.has(item)) {
      const running = this.#predict(item).finally(() => {
        this.#predicting.delete(item);
        this.#put(item);
        this.dispatchEvent(new Event("answered"));
      });
      this.#predicting.set(item, running);
    }
    return this.#predicting.get(item);
  }

  async #predict(item) {
    const inputNow = () => JSON.stringify([item.caseId, item.frame, item.row, item.text, item.described]);
    while (!item.draft) {
      const sent = inputNow();
      try {
        const { prediction, state, caseKey } = await call("Predict", await this.inputOf(item));
        const stamp = stampOf(prediction);
        if (stamp !== stampOf(this.model)) {
          this.model = (await call("GetModel", { name: this.model.name, version: prediction.version })).model;
        }
        if (sent !== inputNow()) continue;
        Object.assign(item, { state, stamp, key: caseKey, problem: null });
        if (prediction.sentence) item.text = prediction.sentence;
        // A confirmed case keeps the answer that it was confirmed against.
        if (!item.confirmation) item.first = summaryOf(this.model, prediction);
        return;
      } catch (error) {
        if (sent !== inputNow()) continue;
        if (!error.passing) item.problem = problemOf(error);
        throw error;
      }
    }
  }

  /** Answers the waiting cases. It stops where the server fails, to be called again. */
  triage() {
    const lane = async () => {
      for (let item; (item = this.#waiting.shift());) {
        try {
          if (!this.isAnswered(item)) await this.predict(item);
          this.delay = null;
        } catch (error) {
          if (!error.passing) continue;
          this.#waiting.unshift(item);
          this.delay = error.message;
          return;
        }
      }
      this.delay = null;
    };
    if (!this.#waiting.length) return this.#triage;
    this.#triage ??= Promise.all(Array.from({ length: LANES }, lane)).finally(() => {
      this.#triage = null;
      this.changed();
    });
    return this.#triage;
  }
}

/** The browser would keep only a pointer to the file, which may be moved or unplugged. */
async function copyOf(file) {
  // One that cannot be copied stays as it is, and fails later as a case of its own.
  return file.size > LARGEST_FILE_MIB << 20
    ? file
    : file.arrayBuffer().then(
        (bytes) => new File([bytes], file.name),
        () => file,
      );
}

function base64Of(file) {
  return new Promise((resolve, reject) => {
    if (file.size > LARGEST_FILE_MIB << 20)
      throw new Error(`The desk cannot send a file of over ${LARGEST_FILE_MIB} MiB.`);
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error("The file cannot be read. Remove the case, and add it again."));
    reader.readAsDataURL(file);
  });
}
