// What the desk needs to know from a model's description, and from its answers.

import { hasEvidence } from "./corrections.js";

export const can = (model, capability) => model.capabilities.includes(capability);

/** The same for a description and for the answers of that very model. */
export const stampOf = ({ modelId, version }) => `${modelId}/${version}`;

export const probabilitiesOf = (entries) => new Map(entries.map(({ name, probability }) => [name, probability]));

// The first release of the server sends no decision.
export const decisionOf = (answer) => answer.decision || answer.label;

/** A table model's columns, each with its `categories`, or with its `range` if that is known. */
export function columnsOf(model) {
  const columns = new Map();
  for (const feature of model.features.names) {
    const [name, ...category] = feature.split("::");
    const range = model.features.ranges.find((each) => each.name === name);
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
  const probability = probabilitiesOf(answer.classes).get(decision) ?? null;
  return { decision, probability, reasons: reasonsOf(answer), version: answer.version };
}
