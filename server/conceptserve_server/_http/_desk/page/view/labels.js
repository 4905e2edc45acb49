// Where the reviewer gives a label: one of the classes, any of them, or a number.

import { isAmbiguous, readNumber } from "../files/numbers.js";
import { probabilitiesOf } from "../work/model.js";
import { joinedLabels, labelsIn, thresholdOf } from "../work/tasks.js";
import { percent } from "../work/wording.js";
import { button, byId, element, fill, press, say, setShare, show } from "./dom.js";

// Up to this many classes, each has a digit of its own, the same in every case.
const DIGITS = 9;
const LIKELIEST_SHOWN = 5;

// With grades such as 2, 3 and 4a, the key 3 must not choose the third.
const isNumbered = ({ task, classes }) => task === "grade" && classes.every((name) => /\d/.test(name));

/** The button that a digit stands for. Of the grades 4a and 4b, the 4 chooses each in turn. */
export function buttonOfDigit({ model, label }, digit) {
  const buttons = byId("labels").children;
  if (!isNumbered(model)) return buttons[digit - 1];
  const grades = model.classes.filter((name) => /\d/.exec(name)[0] === digit);
  return buttons[model.classes.indexOf(grades[(grades.indexOf(label) + 1) % grades.length])];
}

export function focusLabel() {
  (byId("number").hidden ? byId("labels").firstChild : byId("number-label"))?.focus();
}

/** A button for each class, with the model's probability. */
function drawButtons({ model, answer, decision }, names, isChosen, onChoose, noteOn = () => "") {
  const probabilities = decision ? probabilitiesOf(answer.classes) : new Map();
  const choice = (name, at) => {
    const hasDigit = at < DIGITS && !isNumbered(model);
    const digit = hasDigit ? Object.assign(element("kbd", "", at + 1), { ariaHidden: true }) : "";
    return button("bar", () => onChoose(name), digit, element("span", "gap", name), " ", element("span", "figure"));
  };
  fill("labels", [byId("labels").className, names], () => names.map(choice));
  names.forEach((name, at) => {
    const node = byId("labels").children[at];
    press(node, isChosen(name));
    setShare(node, probabilities.get(name) ?? 0);
    node.lastChild.textContent = probabilities.has(name) ? percent(probabilities.get(name)) + noteOn(name) : "";
  });
}

export function labelsView(desk) {
  const typed = byId("number-label");
  // The field keeps what the reviewer typed, which may be 3,5 where the label is 3.5.
  let shown = {};

  byId("other-label").addEventListener("change", ({ target }) => target.value && desk.review.choose(target.value));
  typed.addEventListener("input", () => {
    const [text, value] = [typed.value.trim(), readNumber(typed.value)];
    shown.label = value === null ? null : String(value);
    shown.review.setTypo("label", text && value === null && `“${text}” is not a number.`);
    shown.review.setLabel(shown.label);
  });
  byId("number").addEventListener("submit", (event) => {
    event.preventDefault();
    if (shown.review.typos.has("label")) return;
    shown.review.askWhatIfChosen();
    byId("confirm").focus();
  });

  function drawOneClass(review) {
    const { model, answer, decision, label } = review;
    let names = model.classes;
    // Grades all stay, in their order.
    const isShortened = names.length > DIGITS && model.task !== "grade";
    show("other-label", isShortened);
    if (isShortened) {
      fill("other-label", names, () => [
        new Option("Another label…", ""),
        ...names.map((name) => new Option(name, name)),
      ]);
      const likeliest = (decision ? answer.classes : [])
        .toSorted((a, b) => b.probability - a.probability)
        .slice(0, LIKELIEST_SHOWN)
        .map(({ name }) => name);
      names = [...new Set([...likeliest, label].filter(Boolean))];
      byId("other-label").value = likeliest.includes(label) ? "" : (label ?? "");
    }
    const choose = (name) => desk.review.choose(name);
    drawButtons(review, names, (name) => name === label, choose);
  }

  function drawSeveral(review) {
    const { model, label } = review;
    const toggle = (name) => {
      const { model, label, decision } = desk.review;
      const before = labelsIn(model, label);
      const after = joinedLabels(model.classes.filter((each) => before.includes(each) !== (each === name)));
      desk.review.setLabel(after === decision && !desk.review.item.confirmation ? null : after);
    };
    const from = (name) => `, from ${percent(thresholdOf(model, name)?.threshold ?? 0.5)}`;
    drawButtons(review, model.classes, (name) => labelsIn(model, label).includes(name), toggle, from);
  }

  function drawNumber(review) {
    const { item, decision, typos } = review;
    if (shown.review !== review || shown.label !== item.chosen) {
      typed.value = item.chosen ?? "";
      if (typos.has("label")) review.setTypo("label", null);
    }
    shown = { review, label: item.chosen };
    typed.placeholder = decision ?? "";
    typed.setAttribute("aria-invalid", typos.has("label"));
    say("number-problem", typos.get("label"));
    const isEchoed = isAmbiguous(typed.value);
    say("number-note", isEchoed ? `Read as a decimal: ${item.chosen}.` : "Leave it empty to accept the model's.");
  }

  return (review) => {
    const { task } = review.model;
    byId("labels").className = task ?? "";
    show("labels", task !== "number");
    show("number", task === "number");
    if (task === "number" || task === "multi-label") show("other-label", false);
    say("settle-title", task === "multi-label" ? "Your labels: choose all that apply" : "Your label");
    (({ number: drawNumber, "multi-label": drawSeveral })[task] ?? drawOneClass)(review);
  };
}
