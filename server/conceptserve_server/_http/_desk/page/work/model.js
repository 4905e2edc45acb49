// What the desk needs to know from a model's description, and from its answers.

import { hasEvidence } from "./corrections.js";
import { taskOf } from "./tasks.js";

export const can = (model, capability) => model.capabilities.includes(capability);

/** The field of the model's input. One that is not "features" may have a `row` beside it. */
export const kindOf = (model) => ["image", "text", "signal", "graph"].find((kind) => model[kind]) ?? "features";
/** Whether Preview draws the item's input. A model with a captioner takes a picture or a text. */
export const hasPicture = (model, item) =>
  Boolean(model.image || model.signal || model.graph || (can(model, "captioner") && item.fileId));

const WEAK_AUC = 0.7;

/** "unchecked" or "weak" if a concept may not mean what its name says; else null. */
export function doubtOf({ uncheckedConcepts = [], conceptChecks = {} }, concept) {
  if (uncheckedConcepts.includes(concept)) return "unchecked";
  return conceptChecks[concept] < WEAK_AUC ? "weak" : null;
}

/** The same for a description and for the answers of that very model. */
export const stampOf = ({ modelId, version }) => `${modelId}/${version}`;

export const probabilitiesOf = (entries) => new Map(entries.map(({ name, probability }) => [name, probability]));

// The first release of the server sends no decision.
export const decisionOf = (answer) => answer.decision || answer.label;

/** The columns of the model's row, each with its `categories`, or with its `range` if that is known. */
export function columnsOf(model) {
  const columns = new Map();
  const { names = [], ranges } = model.features ?? model.row ?? {};
  for (const feature of names) {
    const [name, ...category] = feature.split("::");
    const range = ranges.find((each) => each.name === name);
    if (!columns.has(name)) columns.set(name, { name, range, categories: [] });
    if (category.length) columns.get(name).categories.push(category.join("::"));
  }
  return [...columns.values()];
}

/** Why an answer is only the classes' base rates, and so says nothing of this case; or null. */
export function emptinessOf(model, answer, corrections) {
  if (hasEvidence(corrections)) return null;
  if (answer.mode === "MODE_CORRECTIONS_ONLY") return "corrections_only";
  return model.features && answer.missing.length >= columnsOf(model).length ? "empty_row" : null;
}

export function reasonsOf(answer) {
  const reasons = new Set(answer.referReasons);
  if (answer.shifted) reasons.add("shifted");
  if (answer.lowConfidence) reasons.add("uncertain");
  return [...reasons];
}

/** What the worklist keeps of the answer before any correction. */
export function summaryOf(model, answer) {
  const decision = emptinessOf(model, answer, []) ? null : decisionOf(answer);
  const certainty = decision ? taskOf(model).certainty(model, answer, decision) : { probability: null };
  const { version, truncated } = answer;
  return { decision, ...certainty, reasons: reasonsOf(answer), version, truncated };
}
