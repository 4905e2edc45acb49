// Numbers as people write them: 1.5 or 1,5, and 1,234.5 or 1.234,5.

import { columnsOf } from "../work/model.js";

const PLAIN = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
const GROUPED = /^[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?$/;

const tidy = (text) => text.trim().replace("−", "-");

/** Whether its one mark could as well divide thousands, as in 1,234. */
export const isAmbiguous = (text) => PLAIN.test(tidy(text)) && GROUPED.test(tidy(text));

/** The number, or null. A single mark is taken as the decimal one. */
export function readNumber(written) {
  let text = tidy(written);
  if (!PLAIN.test(text)) text = text.replaceAll(GROUPED.exec(text)?.[1] ?? "", "");
  const number = PLAIN.test(text) ? Number(text.replace(",", ".")) : NaN;
  return Number.isFinite(number) ? number : null;
}

/** The decimal mark that the cells show beyond doubt, if they all show the same. */
export function decimalMarkOf(cells) {
  const marks = new Set(
    cells.filter((cell) => PLAIN.test(cell) && !isAmbiguous(cell)).map((cell) => /[.,]/.exec(cell)?.[0]),
  );
  marks.delete(undefined);
  return marks.size === 1 ? [...marks][0] : null;
}

/** An item's row as Predict's `features`. What is not a number is left for the server to judge. */
export function readRow(model, { row, unclear }) {
  const texts = new Map(row);
  const read = ({ name, categories }) => {
    const text = texts.get(name) ?? "";
    if (unclear.includes(name)) {
      const message = `Is ${text} a decimal fraction, or thousands? The table does not tell. Type it again.`;
      throw Object.assign(new Error(message), { feature: name });
    }
    return [name, categories.length ? text : (readNumber(text) ?? text)];
  };
  return Object.fromEntries(columnsOf(model).map(read));
}

/** What was typed of a recording, as the fields of a `Signal`. */
export function readDescription(described) {
  const { rate = "", unit = "", channels = "" } = described ?? {};
  const digits = rate.replace(/\s*hz$/i, "");
  if (isAmbiguous(digits)) throw new Error(`Is the rate ${digits} a decimal fraction, or thousands? Type it again.`);
  const hertz = digits ? readNumber(digits) : undefined;
  if (hertz === null) throw new Error(`The rate is a number of samples a second, and “${rate}” is not one.`);
  return { rate: hertz, unit, channels: channels ? channels.split(/[,;]/).map((name) => name.trim()) : [] };
}
