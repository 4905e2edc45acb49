// An item is one case of the worklist, as plain data. Its input is a file or a recording's files that
// the browser keeps (`fileId`), or a `text`, or a picture with its sentence; a `row` of [column, text],
// alone or with one of those; or none of them, if the case store has it.

export const newItem = (fields) => ({
  id: crypto.getRandomValues(new Uint32Array(3)).join("-"),
  caseId: "",
  source: "",
  // The same when one input is added twice.
  identity: null,
  fileId: null,
  frame: null,
  text: null,
  // For a recording whose file may not say them: its `rate`, `unit` and `channels`, as they were typed.
  described: null,
  row: null,
  // Columns whose number could be read in two ways.
  unclear: [],
  // The row or the text was edited, and is not to be sent until the reviewer says so.
  draft: false,
  // From Predict: the state, the model that made it, the store's key, and the first answer or why there is none.
  state: null,
  stamp: null,
  key: "",
  first: null,
  problem: null,
  // Each step is a whole set of corrections, so undo is dropping the last.
  steps: [[]],
  chosen: null,
  // The confirmation that counts, those that disagree, and the reviewer's own until it is stored.
  confirmation: null,
  dissents: [],
  unsent: null,
  ...fields,
});

export const isFetched = (item) => !item.fileId && !item.row && typeof item.text !== "string";
export const isSettled = (item) => Boolean(item.confirmation || item.unsent);
export const hasWork = (item) => isSettled(item) || item.steps.at(-1).length > 0 || item.chosen !== null;
export const isOnlyHere = (item) => Boolean(item.unsent) || (hasWork(item) && !item.confirmation?.number);

export function statusOf(item) {
  if (item.unsent) return "unsent";
  if (item.dissents.length) return "disputed";
  if (item.confirmation) return "confirmed";
  if (item.problem) return "problem";
  if (item.draft) return "draft";
  return item.first ? "open" : "waiting";
}

// By the first answer alone, so that a case keeps its place while it is worked on.
const rankOf = ({ first }) => (first ? (first.sureness ?? first.probability ?? 0) - (first.reasons.length ? 2 : 0) : 2);

/** Referred cases first, then the least certain, and last those with no answer. */
export const inOrder = (items) => items.toSorted((a, b) => rankOf(a) - rankOf(b) || a.position - b.position);
