// The field of a concept that is a number, in its own unit.

import { isAmbiguous, readNumber } from "../files/numbers.js";
import { plain, rangeHint, short } from "../work/wording.js";
import { element, say } from "./dom.js";

function typoIn(text, value, { min, max }) {
  if (value === null) return text && `“${text}” is not a number.`;
  if (value < min) return `It must be at least ${min}.`;
  return value > max && `It must be at most ${max}.`;
}

/** Returns the field's `box`, and how to `draw` it. It is built once, so that the focus stays. */
export function measuredField(range, position) {
  const { name, unit } = range;
  const control = Object.assign(element("input", ""), {
    autocomplete: "off",
    // A phone's keypad for decimals has no minus sign.
    inputMode: range.lowest >= 0 ? "decimal" : "text",
    ariaLabel: `${plain(name)}${unit && `, in ${unit}`}`,
  });
  const note = Object.assign(element("span", "note"), { id: `measured-note-${position}` });
  const problem = Object.assign(element("span", "problem"), { id: `measured-problem-${position}`, role: "alert" });
  control.setAttribute("aria-describedby", `${problem.id} ${note.id}`);
  // `change` comes when the field loses the focus, by when another case may be open.
  let shown = {};

  control.addEventListener("change", () => {
    const { review } = shown;
    let text = control.value.trim();
    if (unit && text.toLowerCase().endsWith(unit.toLowerCase())) text = text.slice(0, -unit.length).trim() || text;
    const value = readNumber(text);
    const typo = typoIn(text, value, range);
    review.setTypo(`concept ${name}`, typo);
    if (typo) return;
    shown.stated = value ?? undefined;
    if (value !== null) review.apply([[name, value]]);
    else review.replaceCorrections(review.corrections.filter(([each]) => each !== name));
  });

  function draw(review, estimate) {
    const stated = new Map(review.corrections).get(name);
    const isStated = typeof stated === "number";
    const isAnother = shown.review !== review || shown.stated !== stated;
    if (isAnother) control.value = isStated ? stated : "";
    if (isAnother && review.typos.has(`concept ${name}`)) review.setTypo(`concept ${name}`, null);
    shown = { review, stated };
    const isFar = isStated && review.answer?.outOfRange.includes(name);
    const remarks = [
      !isStated && estimate !== undefined && `The model: ${short(estimate)}.`,
      isFar && "Far outside.",
      isStated && control.value.includes(",") && isAmbiguous(control.value) && `Read as a decimal: ${stated}.`,
      rangeHint(range),
    ];
    say(note, remarks.filter(Boolean).join(" "));
    say(problem, review.typos.get(`concept ${name}`));
    control.setAttribute("aria-invalid", !problem.hidden);
    control.className = isFar ? "unusual" : isStated ? "stated" : "";
  }

  return { name, draw, box: element("div", "measured", control, element("span", "", unit), note, problem) };
}
