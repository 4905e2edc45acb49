// Puts names, numbers and a model's reasons into plain words.

import { CANNOT_JUDGE } from "./corrections.js";

export const plain = (name) => name.replaceAll("_", " ").replace("::", ": ");
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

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

/** Such as "no granules", "cell size is big" or "margin is not angular". */
export function statement([name, value], isSure = true) {
  if (value === CANNOT_JUDGE) return `${plain(name)} cannot be judged`;
  if (typeof value !== "boolean") return `${plain(name)} at ${percent(Number(value))}`;
  const [group, ...member] = name.split("::").map(plain);
  const hedge = isSure ? "" : "probably ";
  if (member.length) return `${group} is ${hedge}${value ? "" : "not "}${member.join(": ")}`;
  return value ? `${group} ${hedge}present` : `${hedge}no ${group}`;
}

export const statements = (corrections) => listed(corrections.map((each) => statement(each)));

export function referral(reasons, { outOfRange }, model) {
  const clauses = new Map([
    ["shifted", `this ${model.image ? "picture" : "row"} is unlike those that the model learned from`],
    ["uncertain", "the model is not sure enough"],
    [
      "out_of_range",
      `${listed(outOfRange)} ${outOfRange.length === 1 ? "is" : "are"} far outside what the model has seen`,
    ],
  ]);
  const because = reasons.map((reason) => clauses.get(reason) ?? `the model reports “${plain(reason)}”`);
  return `A person should decide, because ${because.join(", and ")}.`;
}
