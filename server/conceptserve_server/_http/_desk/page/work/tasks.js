// All that differs between the kinds of label. A label is always text, as the server writes it.

import { fromTo, listed, percent, short } from "./wording.js";

const NO_LABEL = "none";
const TARGETS_SHOWN = 4;

const probabilityOf = ({ classes }, name) => classes.find((each) => each.name === name)?.probability ?? null;

export const thresholdOf = (model, name) => model.thresholds.find(({ label }) => label === name);

/** In the model's order, the few of the answer's classes that rank highest, and the one that was asked for. */
function firstFew(model, classes, rank, asked) {
  const best = classes.toSorted((a, b) => rank(b) - rank(a)).slice(0, TARGETS_SHOWN);
  return model.classes.filter((name) => name === asked || best.some((each) => each.name === name));
}

const oneClass = {
  /** The label for a person to read. */
  spoken: (label) => label,
  isSame: (one, other) => one === other,
  /** What is kept of how sure an answer is. `sureness` orders the worklist, and is by default `probability`. */
  certainty: (model, answer, decision) => ({ probability: probabilityOf(answer, decision) }),
  /** The words after the decision, in the worklist and in the headline. */
  brief: ({ probability }) => percent(probability),
  detail: (model, certainty) => percent(certainty.probability),
  // By default only the most probable class is explained, which a threshold may pass over.
  explained: (model) => (model.thresholds.length ? model.classes : []),
  /** Those of an answer's explanations that are shown. */
  shown: (explanations, decision) => explanations.filter(({ name }) => name === decision),
  effect: (weight, name) => `speaks ${weight > 0 ? "for" : "against"} ${name}`,
  /** The class whose heat map stands for the decision. */
  mapped: (answer, decision) => decision,
  /** What to offer a search for. */
  targets(model, answer, decision, asked) {
    const others = answer.classes.filter(({ name }) => name !== decision);
    return firstFew(model, others, ({ probability }) => probability, asked);
  },
  /** What to search for once the reviewer has chosen another label. */
  targetOf: (label) => label,
  spokenTarget: (target) => target,
  /** Whether the decision is one class, which a threshold can take from the most probable. */
  hasOneClass: true,

  /** Why the decision is not the most probable class. */
  remark(model, { label }, decision) {
    const threshold = thresholdOf(model, decision) ?? thresholdOf(model, label);
    if (decision === label || !threshold) return "";
    const [least, found] = [threshold.threshold, threshold.sensitivity].map(percent);
    const rule = `it says ${threshold.label} from ${least} up, to find ${found} of such cases`;
    return `The model finds ${label} more probable, but ${rule}.`;
  },
};

const grade = {
  ...oneClass,
  detail: ({ classes }, { probability }) => `${percent(probability)}, on a scale of ${classes[0]} to ${classes.at(-1)}`,
};

/** The classes that a multi-label case has. */
export const labelsIn = (model, label) => model.classes.filter((name) => label?.split(";").includes(name));
export const joinedLabels = (names) => names.join(";") || NO_LABEL;

const multiLabel = {
  ...oneClass,
  hasOneClass: false,
  spoken: (label) => listed(label.split(";")),
  certainty(model, { classes, labels }) {
    const right = classes.map(({ name, probability }) => (labels.includes(name) ? probability : 1 - probability));
    return { probability: right.reduce((all, each) => all * each, 1) };
  },
  brief: () => "",
  detail: () => "",
  explained: () => [],
  shown: (explanations) => explanations,
  mapped: ({ labels, label }) => (labels.includes(label) ? label : (labels[0] ?? label)),
  targets(model, { classes, labels }, decision, asked) {
    const nearness = ({ name, probability }) => -Math.abs(probability - (thresholdOf(model, name)?.threshold ?? 0.5));
    const opposite = (name) => (labels.includes(name) ? `not ${name}` : name);
    const named = model.classes.find((name) => opposite(name) === asked);
    return firstFew(model, classes, nearness, named).map(opposite);
  },
  targetOf: () => null,
  remark: () => "",
};

const number = {
  ...oneClass,
  hasOneClass: false,
  isSame: (one, other) => Number(one) === Number(other),
  certainty({ classes }, { interval: [low, high] }) {
    const sureness = 1 - (high - low) / (classes.at(-1) - classes[0]);
    return { probability: null, sureness: Math.max(0, sureness), interval: [low, high] };
  },
  brief: ({ interval }) => (interval ? `(${fromTo(interval)})` : ""),
  detail: (model, { interval }) => `90% interval: ${fromTo(interval)}`,
  explained: () => [],
  shown: (explanations) => explanations,
  effect: (weight) => `${weight > 0 ? "adds" : "takes off"} ${short(Math.abs(weight))}`,
  mapped: () => null,
  targets(model, { value, interval }, decision, asked) {
    // Halfway to each end of the interval, and rounded no further than that step allows.
    const limit = (end) => {
      const decimals = 1 - Math.floor(Math.log10(Math.abs(end - value) || 1));
      return Number(((value + end) / 2).toFixed(Math.min(Math.max(decimals, 0), 20)));
    };
    return [...new Set([`<${limit(interval[0])}`, `>${limit(interval[1])}`, asked].filter(Boolean))];
  },
  targetOf: (label, decision) => `${Number(label) < Number(decision) ? "<" : ">"}${label}`,
  spokenTarget: (target) => `${target[0] === "<" ? "below" : "above"} ${target.slice(1)}`,
  remark: () => "",
};

// An earlier release of the server names no task.
export const taskOf = ({ task }) => ({ grade, "multi-label": multiLabel, number })[task] ?? oneClass;
