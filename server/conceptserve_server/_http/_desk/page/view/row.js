// The form of a model's row, whose button also sends a text.

import { isAmbiguous, readNumber } from "../files/numbers.js";
import { isFetched, isSettled } from "../work/items.js";
import { can, columnsOf } from "../work/model.js";
import { rangeHint } from "../work/wording.js";
import { byId, element, say, show } from "./dom.js";

export function rowView(desk) {
  let fields = [];
  let drawn = {};

  function build({ name, categories, range }, position, text) {
    const control = element(categories.length ? "select" : "input", "");
    if (categories.length) {
      // The empty one is first, so that an untouched field is missing, and not its first category.
      for (const value of new Set(["", ...categories, text])) control.append(new Option(value || "(no value)", value));
    } else {
      // A phone's keypad for decimals has no minus sign.
      Object.assign(control, { inputMode: range?.lowest >= 0 ? "decimal" : "text", autocomplete: "off" });
    }
    Object.assign(control, { id: `field-${position}`, value: text });
    const label = Object.assign(element("label", "", range?.unit ? `${name} (${range.unit})` : name), {
      htmlFor: control.id,
    });
    const hint = Object.assign(element("span", "note"), { id: `hint-${position}` });
    const problem = Object.assign(element("span", "problem"), { id: `problem-${position}`, role: "alert" });
    control.setAttribute("aria-describedby", `${problem.id} ${hint.id}`);
    control.addEventListener("input", () => {
      const { review } = drawn;
      const row = fields.map((field) => [field.name, field.control.value]);
      review.edit({ row, draft: true, chosen: null, unclear: review.item.unclear.filter((each) => each !== name) });
    });
    return { name, range, control, hint, problem, box: element("div", "field", label, control, problem, hint) };
  }

  byId("row").addEventListener("submit", async (event) => {
    event.preventDefault();
    const { review } = desk;
    if (!review.item.draft) return;
    await review.edit({ draft: false });
    // Back to the field at fault, or out of the form, where the desk's keys work.
    const faulty = fields.find(({ name }) => name === review.item.problem?.feature);
    if (review === desk.review && !review.item.draft) (faulty?.control ?? byId("predict")).focus();
  });

  return (review) => {
    const { item, model, answer, input } = review;
    const isLocked = isFetched(item) || isSettled(item);
    const hasRow = model.features || model.row;
    show("row", hasRow || (model.text && !isLocked));
    if (!hasRow && !model.text) return;
    byId("row").classList.toggle("beside", !model.features);
    if (drawn.review !== review || drawn.model !== model || (!item.row && drawn.input !== input)) {
      const texts = new Map(item.row ?? Object.entries(input?.features ?? input?.row ?? {}));
      fields = columnsOf(model).map((column, position) =>
        build(column, position, String(texts.get(column.name) ?? "")),
      );
      byId("fields").replaceChildren(...fields.map(({ box }) => box));
      if (item.draft && !item.row?.length && !model.text) fields[0].control.focus();
      drawn = { review, model, input };
    }
    for (const { name, range, control, hint, problem, box } of fields) {
      control[control.matches("select") ? "disabled" : "readOnly"] = isLocked;
      const message = item.problem?.feature === name && item.problem.message;
      say(problem, message);
      control.setAttribute("aria-invalid", Boolean(message));
      const isFar = answer?.outOfRange.includes(name);
      box.classList.toggle("unusual", Boolean(isFar));
      const isEchoed = item.draft && isAmbiguous(control.value) && !item.unclear.includes(name);
      const remarks = [
        isFar && "Far outside.",
        isEchoed && `Read as a decimal: ${readNumber(control.value)}.`,
        rangeHint(range),
      ];
      say(hint, remarks.filter(Boolean).join(" "));
    }
    show("predict", !isLocked);
    byId("predict").className = item.draft ? "primary" : "";
    byId("predict").setAttribute("aria-disabled", !item.draft);
    const gaps = can(model, "missing_values")
      ? "Leave a field empty if it has no value."
      : "Every field needs a value.";
    const note = isLocked ? "A stored or confirmed row cannot be changed." : `Write 1.5 or 1,5. ${gaps}`;
    say("row-note", hasRow && note);
  };
}
