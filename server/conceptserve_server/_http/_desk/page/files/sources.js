// Finds the pictures, texts, recordings or graphs among the files that a person gives.
// A source has a `path`, the `parts` that it uses of those files, and its item's `file` or `text`.

import { can } from "../work/model.js";
import { nameKey, readTable, readText } from "./csv.js";
import { readNumber } from "./numbers.js";

const TABLE = /\.(csv|tsv)$/i;
// Any other file is tried as a picture, since DICOM files often have no ending.
const DOCUMENT = /\.(csv|tsv|txt|md|json|xml|html?|pdf|docx?|xlsx?|ods|parquet|zip)$|(^|\/)DICOMDIR$/i;
const RECORDING = /\.(edf|bdf|csv|tsv|txt|npy|npz)$/i;
// These formats always say their rate, units and channels.
const WHOLE = /\.(hea|edf|bdf)$/i;
const HEADER = /\.hea$/i;
// A table's header, and a WFDB header's lines, are within this.
const START_BYTES = 1 << 16;

export const folderOf = (path) => path.slice(0, path.lastIndexOf("/") + 1);
const lastName = (path) => path.split(/[/\\]/).at(-1);

/** Whether the file is a table of cases. A recording can be a CSV file too, and even have a channel named "signal". */
export async function isTable(model, { file, path }) {
  if (!TABLE.test(path) || !model.signal) return TABLE.test(path);
  if (!/signal/i.test(await readText(file.slice(0, START_BYTES)).catch(() => ""))) return false;
  const { header = [], rows = [] } = await readTable(file, ["signal"]).catch(() => ({}));
  const cells = rows.map((row) => row.cells[header.indexOf(nameKey("signal"))]);
  return cells.filter((cell) => cell && readNumber(cell) === null).length > cells.length / 2;
}

const picturesAmong = (files) =>
  files.filter(({ path }) => !DOCUMENT.test(path)).map((each) => ({ ...each, parts: [each] }));

const graphsAmong = (files) =>
  files.filter(({ path }) => /\.json$/i.test(path)).map((each) => ({ ...each, parts: [each] }));

async function textsAmong(files, model) {
  const read = async (each) => {
    const source = { path: each.path, parts: [each] };
    const most = model.text.maxCharacters;
    // No encoding takes more than four bytes a character.
    if (each.file.size > 4 * most + 4) return { ...source, problem: `It has over ${most} characters.` };
    return readText(each.file).then(
      (text) => ({ ...source, text }),
      ({ message }) => ({ ...source, problem: message }),
    );
  };
  return Promise.all(files.filter(({ path }) => /\.txt$/i.test(path)).map(read));
}

async function recordingsAmong(files) {
  const byPath = new Map(files.map((each) => [each.path.toLowerCase(), each]));
  const sourceOf = (parts) => {
    const { path } = parts[0];
    return { path, parts, file: parts.map(({ file }) => file), described: WHOLE.test(path) ? null : {} };
  };
  const withItsFiles = async (header) => {
    const text = await readText(header.file.slice(0, START_BYTES)).catch(() => "");
    const lines = text.split("\n").map((line) => line.split("#")[0].trim());
    const names = new Set(
      lines
        .filter(Boolean)
        .slice(1)
        .map((line) => lastName(line.split(/\s/)[0])),
    );
    const beside = (name) => byPath.get((folderOf(header.path) + name).toLowerCase());
    const absent = [...names].find((name) => /\.\w+$/.test(name) && !beside(name));
    const source = sourceOf([header, ...[...names].map(beside).filter(Boolean)]);
    return absent ? { ...source, problem: `Its file ${absent} did not come with it. Add both together.` } : source;
  };
  const records = await Promise.all(files.filter(({ path }) => HEADER.test(path)).map(withItsFiles));
  const taken = new Set(records.flatMap(({ parts }) => parts));
  const others = files.filter((each) => !taken.has(each));
  const problem = "Its header (.hea) did not come with it. Add both together.";
  return [
    ...records,
    ...others.filter(({ path }) => RECORDING.test(path)).map((each) => sourceOf([each])),
    ...others.filter(({ path }) => /\.dat$/i.test(path)).map((each) => ({ ...sourceOf([each]), problem })),
  ];
}

/** Returns the sources. One that cannot be used has a `problem`. */
export async function sourcesAmong(model, files) {
  if (can(model, "captioner")) return [...picturesAmong(files), ...(await textsAmong(files, model))];
  const among = model.text ? textsAmong : model.signal ? recordingsAmong : model.graph ? graphsAmong : picturesAmong;
  return among(files, model);
}
