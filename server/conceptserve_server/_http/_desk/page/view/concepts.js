// The concepts to correct, the next question, and what the memory recalls.

import { CANNOT_JUDGE, fromMessages, measureOf } from "../work/corrections.js";
import { can, doubtOf, probabilitiesOf } from "../work/model.js";
import { percent, plain, statements } from "../work/wording.js";
import { button, byId, element, enable, fill, onClick, press, say, setShare, show } from "./dom.js";
import { measuredField } from "./measured.js";

const QUESTIONS_SHOWN = 3;
const DOUBTS = {
  unchecked: "An unchecked concept was never compared with a person's labels, so it may not mean what it says.",
  weak: "A weak concept agrees poorly with a person's labels.",
};

// Built once for a model and then updated in place, so that the keyboard's focus stays.
const rows = new Map();
let toggles = [];
let fields = [];

export function focusGroup(name) {
  const row = rows.get(name);
  (row?.querySelector(".likeliest") ?? row?.querySelector(".bar, input"))?.focus();
}

function buildGroups(model, onToggle) {
  rows.clear();
  [toggles, fields] = [[], []];
  function toggle(name, value, text, spoken) {
    const figure = value === CANNOT_JUDGE ? null : element("span", "figure");
    const node = button(
      figure ? "bar" : "unsure",
      () => onToggle(name, value),
      element("span", "", text),
      figure ?? "",
    );
    if (!figure) node.title = "Cannot judge";
    toggles.push({ node, name, value, spoken, figure });
    return node;
  }
  const unsure = (name) => toggle(name, CANNOT_JUDGE, "?", `${plain(name)}: cannot judge`);
  const yesAndNo = (name) => [
    toggle(name, true, "yes", `${plain(name)}: yes`),
    toggle(name, false, "no", `${plain(name)}: no`),
  ];

  const tagged = (text, concepts) => {
    const doubt = concepts.map((concept) => doubtOf(model, concept)).find(Boolean);
    return doubt ? [text, " ", element("span", "doubt", doubt)] : [text];
  };

  for (const { name, concepts, exclusive } of model.groups) {
    const member = (concept) => plain(concept.slice(name.length + 2));
    const title = (concept) => element("span", "", ...tagged(member(concept), [concept]));
    const memberRow = (concept) => element("div", "member", title(concept), ...yesAndNo(concept), unsure(concept));
    let values;
    if (measureOf(model, name)) {
      fields.push(measuredField(measureOf(model, name), fields.length));
      values = fields.at(-1).box;
    } else if (exclusive)
      values = element("div", "buttons", ...concepts.map((each) => toggle(each, true, member(each), plain(each))));
    else if (concepts[0] === name) values = element("div", "buttons", ...yesAndNo(name));
    else values = element("div", "members", ...concepts.map(memberRow));
    const heading = tagged(plain(name), values.className === "members" ? [] : concepts);
    const row = element("div", "group", element("span", "name", ...heading), values, unsure(name));
    rows.set(name, Object.assign(row, { role: "group", ariaLabel: plain(name) }));
  }
  return rows.values();
}

function drawValues(review) {
  const { answer, corrections, emptiness } = review;
  // With an empty row, the concepts' probabilities are base rates too.
  const probabilities = answer && emptiness !== "empty_row" ? probabilitiesOf(answer.concepts) : new Map();
  const stated = new Map(corrections);
  for (const { name, draw } of fields) draw(review, probabilities.get(name));
  for (const { node, name, value, spoken, figure } of toggles) {
    press(node, stated.get(name) === value);
    const share = figure && probabilities.has(name) ? Math.abs(probabilities.get(name) - !value) : null;
    node.ariaLabel = share === null ? spoken : `${spoken}, ${percent(share)}`;
    if (!figure) continue;
    figure.textContent = share === null ? "" : percent(share);
    setShare(node, share);
    node.classList.toggle("likeliest", share > 0.5);
  }
}

function drawQuestions({ answer }) {
  const next = answer?.ranking.groups.slice(0, QUESTIONS_SHOWN);
  for (const [name, row] of rows) row.classList.toggle("suggested", name === next?.[0]);
  fill("next", next ?? null, () => {
    if (!next?.length) return next ? ["Every concept has been answered."] : [];
    const hint = Object.assign(element("kbd", "", "N"), { ariaHidden: true });
    return [
      element("span", "", "Check next ", hint),
      ...next.map((name) => button("quiet", () => focusGroup(name), plain(name))),
    ];
  });
}

export function conceptsView(desk) {
  onClick("undo", () => desk.review.undo());
  onClick("reset", () => desk.review.corrections.length && desk.review.replaceCorrections([]));
  onClick("remember", () => desk.review.remember());

  function recalledRow({ similarity, corrections }) {
    const said = fromMessages(desk.review.model, corrections);
    const text = `On a similar case (${percent(Math.min(similarity, 1))} alike): ${statements(desk.review.model, said)}.`;
    return element(
      "li",
      "",
      element("span", "gap", text),
      button("", () => desk.review.apply(said), "Apply"),
    );
  }

  return (review) => {
    const { model, answer, corrections, item, memory } = review;
    const toggle = (name, value) => desk.review.toggle(name, value);
    const doubts = model.concepts.map((concept) => doubtOf(model, concept));
    fill("groups", [model.groups, model.measured, doubts], () => buildGroups(model, toggle));
    const legend = Object.keys(DOUBTS).filter((doubt) => doubts.includes(doubt));
    say("doubts", legend.map((doubt) => DOUBTS[doubt]).join(" "));
    drawValues(review);
    drawQuestions(review);
    enable("undo", item.steps.length > 1);
    enable("reset", corrections.length);
    enable("remember", corrections.length && answer);
    show("remember", can(model, "memory") && desk.list.may("Remember"));
    say("remembered", memory?.value && `Remembered for similar cases, as entry ${memory.value.entry.id}.`);
    say("memory-problem", memory?.problem && `Not remembered. ${memory.problem.message}`);
    show("recalled", answer?.recalled.length);
    fill("recalled", answer?.recalled ?? [], () => (answer?.recalled ?? []).map(recalledRow));
    byId("groups").setAttribute("aria-busy", review.isBusy);
  };
}
