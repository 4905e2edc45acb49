// The worklist as a CSV file, with one row for each case.

import { inOrder, statusOf } from "../work/items.js";
import { columnsOf } from "../work/model.js";
import { writeTable } from "./csv.js";
import { readNumber } from "./numbers.js";

const said = ([name, value]) => `${name}=${value === true ? "yes" : value === false ? "no" : value}`;

/** The columns that only some models fill. A number is written as one, so that -2 is no formula. */
function ownCellsOf(model, { first, text, unsent, confirmation }) {
  const numberOf = (label) => label && Number(label);
  const [low, high] = first?.interval?.map((end) => Number(end.toPrecision(6))) ?? [];
  const [label, decision] = [(unsent ?? confirmation)?.label, first?.decision].map(numberOf);
  return {
    ...(model.task === "number" && { label, decision, interval_low: low, interval_high: high }),
    ...(model.text && { text, truncated: first && Boolean(first.truncated) }),
  };
}

function cellsOf(model, item) {
  const { first } = item;
  const given = item.unsent ?? item.confirmation;
  return {
    case_id: item.caseId,
    source: item.source,
    frame: item.frame,
    status: statusOf(item),
    label: given?.label,
    corrections: (given?.corrections ?? item.steps.at(-1)).map(said).join("; "),
    reviewer: given?.reviewer,
    confirmed: given?.time,
    kept_in: given && (given.number ? "case store" : "browser"),
    dissents: item.dissents.map(({ label, reviewer }) => (reviewer ? `${label} (${reviewer})` : label)).join("; "),
    model: item.model,
    version: first?.version,
    decision: first?.decision,
    probability: first?.decision && first.probability && Number(first.probability.toFixed(4)),
    refer_reasons: first?.reasons.join("; "),
    problem: (item.unsent?.problem ?? item.problem)?.message,
    ...ownCellsOf(model, item),
  };
}

export function exportWorklist({ items, model }) {
  const columns = columnsOf(model);
  const rowOf = (item) => {
    const texts = new Map(item.row);
    const feature = ({ name, categories }) => {
      const text = texts.get(name) ?? "";
      return categories.length || item.unclear.includes(name) ? text : (readNumber(text) ?? text);
    };
    return [...Object.values(cellsOf(model, item)), ...columns.map(feature)];
  };
  const own = Object.keys(cellsOf(model, items[0]));
  const header = [...own, ...columns.map(({ name }) => (own.includes(name) ? `${name} (feature)` : name))];
  const link = document.createElement("a");
  link.href = URL.createObjectURL(writeTable([header, ...inOrder(items).map(rowOf)]));
  link.download = `${model.name}-worklist-${new Date().toISOString().slice(0, 10)}.csv`;
  link.click();
  URL.revokeObjectURL(link.href);
}
