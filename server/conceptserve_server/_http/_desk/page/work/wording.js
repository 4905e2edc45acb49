// Puts names, numbers and a model's reasons into plain words.

import { CANNOT_JUDGE, measureOf } from "./corrections.js";

export const plain = (name) => name.replaceAll("_", " ").replace("::", ": ");
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export const nounOf = (model) =>
  model.image ? "picture" : model.text ? "text" : model.signal ? "recording" : model.graph ? "graph" : "row";

// With no mark between thousands, which could be taken for a decimal one.
const SHORT = {
  maximumSignificantDigits: 3,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
  useGrouping: false,
};
export const short = new Intl.NumberFormat(undefined, SHORT).format;

/** With as many digits as it takes to tell the two ends apart. */
export function fromTo([low, high]) {
  const decimals = Math.min(Math.max(1 - Math.floor(Math.log10(high - low || 1)), 0), 20);
  return [low, high]
    .map(new Intl.NumberFormat(undefined, { ...SHORT, maximumFractionDigits: decimals }).format)
    .join(" to ");
}

export function rangeHint(range) {
  if (!range) return "";
  const { lowest, highest, min, max } = range;
  const limits = [min !== undefined && `from ${min}`, max !== undefined && `up to ${max}`].filter(Boolean).join(" ");
  return `Seen ${short(lowest)} to ${short(highest)}${limits && `; allowed ${limits}`}`;
}

/** Only what is certain reads as 0% or 100%. */
export function percent(share) {
  const rounded = Math.round(100 * share);
  if (rounded === 0 && share > 0) return "<1%";
  return rounded === 100 && share < 1 ? ">99%" : `${rounded}%`;
}

export function listed(names, most = Infinity) {
  const shown = names.length > most ? [...names.slice(0, most), `${names.length - most} more`] : names;
  return new Intl.ListFormat("en-GB").format(shown.map(String));
}

/** Such as "no granules", "cell size is big", "margin is not angular" or "pressure is 71 mmHg". */
export function statement(model, [name, value], isSure = true) {
  if (value === CANNOT_JUDGE) return `${plain(name)} cannot be judged`;
  const measure = measureOf(model, name);
  if (measure) return `${plain(name)} is ${isSure ? value : `about ${short(value)}`} ${measure.unit}`.trim();
  if (typeof value !== "boolean") return `${plain(name)} at ${percent(Number(value))}`;
  const [group, ...member] = name.split("::").map(plain);
  const hedge = isSure ? "" : "probably ";
  if (member.length) return `${group} is ${hedge}${value ? "" : "not "}${member.join(": ")}`;
  return value ? `${group} ${hedge}present` : `${hedge}no ${group}`;
}

export const statements = (model, corrections) => listed(corrections.map((each) => statement(model, each)));

export function referral(reasons, { outOfRange }, model) {
  const clauses = new Map([
    ["shifted", `this ${model.row ? "case" : nounOf(model)} is unlike those that the model learned from`],
    ["uncertain", "the model is not sure enough"],
    [
      "out_of_range",
      `${listed(outOfRange)} ${outOfRange.length === 1 ? "is" : "are"} far outside what the model has seen`,
    ],
  ]);
  const because = reasons.map((reason) => clauses.get(reason) ?? `the model reports “${plain(reason)}”`);
  return `A person should decide, because ${because.join(", and ")}.`;
}
