// Turns the files that a person drops or chooses into entries for the worklist.

import { columnsOf } from "../work/model.js";
import { counted, listed } from "../work/wording.js";
import { nameKey, readTable } from "./csv.js";
import { decimalMarkOf, isAmbiguous } from "./numbers.js";

const ID_COLUMNS = [
  "case_id",
  "case id",
  "caseid",
  "case",
  "id",
  "patient_id",
  "patient id",
  "patient",
  "subject",
  "mrn",
];
const LONGEST_CASE_ID = 200;
const TABLE = /\.(csv|tsv)$/i;
// Any other file is tried as a picture, since DICOM files often have no ending.
const DOCUMENT = /\.(csv|tsv|txt|md|json|xml|html?|pdf|docx?|xlsx?|ods|parquet|zip)$|(^|\/)DICOMDIR$/i;
const HIDDEN = /(^|\/)(\.[^/]*|__MACOSX|Thumbs\.db|desktop\.ini)(\/|$)/i;

export const chosenFiles = (files) => [...files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));

/** Everything in a drop, with the files in its folders. */
export async function droppedFiles({ items, files }) {
  const entries = [...items].filter((item) => item.kind === "file").map((item) => item.webkitGetAsEntry());
  return entries.every(Boolean) ? filesIn(entries) : chosenFiles(files);
}

async function filesIn(entries) {
  const read = async (entry) => {
    if (entry.isFile)
      return { file: await new Promise((...ends) => entry.file(...ends)), path: entry.fullPath.slice(1) };
    const reader = entry.createReader();
    const inside = [];
    // A reader gives a long folder in several parts.
    for (let part; (part = await new Promise((...ends) => reader.readEntries(...ends))).length;) inside.push(...part);
    return filesIn(inside);
  };
  return (await Promise.all(entries.map(read))).flat();
}

/** Returns the `entries`, and the `problems` with whatever was left out. */
export async function readFiles(model, given) {
  const byPath = new Intl.Collator(undefined, { numeric: true }).compare;
  const files = given.filter(({ path }) => !HIDDEN.test(path)).sort((a, b) => byPath(a.path, b.path));
  const problems = [];
  const fromTables = async (tables, read) => {
    const found = [];
    for (const table of tables) {
      const tell = (problem) => problems.push(`${table.path}: ${problem}`);
      found.push(await read(table, tell).catch((error) => (tell(error.message), [])));
    }
    return found.flat();
  };
  const tables = files.filter(({ path }) => TABLE.test(path));
  let entries, used;
  if (model.features) {
    used = new Set(tables.length ? tables : files.slice(0, 1));
    entries = await fromTables(used, (table, tell) => rowsIn(table, columnsOf(model), tell));
  } else {
    const pictures = new Map(files.filter(({ path }) => !DOCUMENT.test(path)).map((each) => [each.path, each]));
    const named = await fromTables(tables, (table, tell) => picturesIn(table, pictures, tell));
    const taken = named.length ? named : [...pictures.values()];
    entries = taken.map(pictureEntry);
    used = new Set([...tables, ...taken.map(({ path }) => pictures.get(path))]);
  }
  const others = files.filter((each) => !used.has(each)).map(({ path }) => path);
  if (others.length) problems.push(`Left out ${counted(others.length, "other file")}: ${listed(others, 3)}.`);
  if (!files.length) problems.push("There are no files in that.");
  return { entries, problems };
}

function pictureEntry({ file, path, caseId, frame = null }) {
  const identity = JSON.stringify([path, file.size, file.lastModified, caseId, frame]);
  return { file, frame, identity, source: path, caseId: caseId || path.slice(-LONGEST_CASE_ID) };
}

/** Reads a table's rows, each with `cell(name)`, its `number` and its `caseId`. */
async function recordsIn({ file }, needed, tell) {
  const { header, delimiter, rows } = await readTable(file, needed);
  const positionOf = new Map(header.map((name, position) => [name, position]));
  const absent = needed.filter((name) => !positionOf.has(nameKey(name)));
  if (absent.length) throw new Error(`It has no column ${listed(absent, 8)}.`);
  const twice = needed.find((name) => header.indexOf(nameKey(name)) !== positionOf.get(nameKey(name)));
  if (twice) throw new Error(`It has two columns named ${twice}.`);
  if (!rows.length) throw new Error("It has no rows below its header.");

  const width = header.findLastIndex(Boolean) + 1;
  const fits = ({ cells }) => cells.length >= width && !cells.slice(header.length).some(Boolean);
  const misfits = rows.filter((row) => !fits(row)).map(({ number }) => number);
  if (misfits.length) tell(`Left out row ${listed(misfits, 8)}, with more or fewer cells than the header.`);
  const idColumn = ID_COLUMNS.find((name) => positionOf.has(name));
  const records = rows.filter(fits).map(({ number, cells }) => {
    const cell = (name) => cells[positionOf.get(nameKey(name))] ?? "";
    return { number, cell, caseId: idColumn ? cell(idColumn) : "" };
  });
  return { records, delimiter };
}

async function rowsIn(table, columns, tell) {
  const { records, delimiter } = await recordsIn(
    table,
    columns.map(({ name }) => name),
    tell,
  );
  const numeric = columns.filter(({ categories }) => !categories.length).map(({ name }) => name);
  const cellsOf = (name) => records.map(({ cell }) => cell(name));
  const tableMark = decimalMarkOf(numeric.flatMap(cellsOf)) ?? (delimiter === ";" ? "," : ".");
  const marks = new Map(numeric.map((name) => [name, decimalMarkOf(cellsOf(name)) ?? tableMark]));
  return records.map(({ number, cell, caseId }) => {
    const source = `${table.path}, row ${number}`;
    const row = columns.map(({ name }) => [name, cell(name)]);
    const unclear = numeric.filter((name) => isAmbiguous(cell(name)) && !cell(name).includes(marks.get(name)));
    const id = caseId || source.slice(-LONGEST_CASE_ID);
    return { source, row, unclear, caseId: id, identity: JSON.stringify([id, row]) };
  });
}

/** The pictures that a table names, with their case ids and frames. */
async function picturesIn(table, pictures, tell) {
  const { records } = await recordsIn(table, ["image"], tell);
  const folder = table.path.slice(0, table.path.lastIndexOf("/") + 1);
  const [found, absent, unnumbered] = [[], [], []];
  for (const { number, cell, caseId } of records) {
    const name = cell("image").replaceAll("\\", "/").replace(/^\.\//, "");
    // Files that were chosen one by one come without their folders.
    const picture = pictures.get(folder + name) ?? pictures.get(name.split("/").at(-1));
    if (!picture) absent.push(name || `row ${number}`);
    else if (!/^\d*$/.test(cell("frame"))) unnumbered.push(number);
    else found.push({ ...picture, caseId, frame: cell("frame") ? Number(cell("frame")) : null });
  }
  if (absent.length)
    tell(
      `${counted(absent.length, "picture")} did not come with it: ${listed(absent, 3)}. Add the folder that has both.`,
    );
  if (unnumbered.length) tell(`Left out row ${listed(unnumbered, 8)}, whose frame is not 0, 1, 2 and so on.`);
  return found;
}
