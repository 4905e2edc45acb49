// Turns the files that a person drops or chooses into entries for the worklist.

import { can, columnsOf, kindOf } from "../work/model.js";
import { counted, listed, nounOf } from "../work/wording.js";
import { nameKey, readTable } from "./csv.js";
import { decimalMarkOf, isAmbiguous } from "./numbers.js";
import { folderOf, isTable, sourcesAmong } from "./sources.js";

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
  const areTables = await Promise.all(files.map((each) => isTable(model, each)));
  const tables = files.filter((each, at) => areTables[at]);
  let entries, used;
  if (model.features) {
    used = new Set(tables.length ? tables : files.slice(0, 1));
    entries = (await fromTables(used, (table, tell) => casesIn(table, model, tell))).map(typedEntry);
  } else {
    const others = files.filter((each, at) => !areTables[at]);
    const sources = new Map((await sourcesAmong(model, others)).map((each) => [each.path, each]));
    const named = await fromTables(tables, async (table, tell) => {
      const taken = await asTableHasIt(model, table);
      return (taken.text ? casesIn : filesNamedIn)(table, taken, tell, sources);
    });
    const taken = named.length ? named : [...sources.values()];
    for (const { path, problem } of taken) if (problem) problems.push(`${path}: ${problem}`);
    entries = taken.filter(({ problem }) => !problem).map((each) => (each.file ? fileEntry : typedEntry)(each));
    // A file that came without its row waits for the reviewer to fill that in.
    if (model.row) entries = entries.map((entry) => (entry.row ? entry : { ...entry, row: [], draft: true }));
    used = new Set([...tables, ...taken.flatMap(({ parts = [] }) => parts)]);
  }
  const others = files.filter((each) => !used.has(each)).map(({ path }) => path);
  if (others.length) problems.push(`Left out ${counted(others.length, "other file")}: ${listed(others, 3)}.`);
  if (!files.length) problems.push("There are no files in that.");
  return { entries, problems };
}

/** To a table with no column `text`, a model with a captioner is one of pictures. */
async function asTableHasIt(model, { file }) {
  const hasPictures = can(model, "captioner") && !(await readTable(file, ["text", "image"])).header.includes("text");
  return hasPictures ? { ...model, text: null, image: {} } : model;
}

function fileEntry({ file, parts, path, caseId, frame = null, described = null, row = null, unclear = [] }) {
  const stamps = parts.flatMap(({ file }) => [file.size, file.lastModified]);
  const identity = JSON.stringify([path, ...stamps, caseId, frame, ...(row ?? []), ...Object.values(described ?? {})]);
  const id = caseId || path.slice(-LONGEST_CASE_ID);
  return { file, frame, described, row, unclear, identity, source: path, caseId: id };
}

/** For a row or a text, which the item itself holds. */
function typedEntry({ path, caseId, text = null, row = null, unclear = [] }) {
  const id = caseId || path.slice(-LONGEST_CASE_ID);
  const identity = JSON.stringify(text === null ? [id, row] : [id, row, text]);
  return { source: path, text, row, unclear, caseId: id, identity };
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

/** Reads a table's rows as `recordsIn` does, each also with its `path`, and the `row` and `text` that the model takes. */
async function casesIn(table, model, tell) {
  const columns = columnsOf(model);
  const needed = [...(model.features ? [] : [kindOf(model)]), ...columns.map(({ name }) => name)];
  const { records, delimiter } = await recordsIn(table, needed, tell);
  const numeric = columns.filter(({ categories }) => !categories.length).map(({ name }) => name);
  const cellsOf = (name) => records.map(({ cell }) => cell(name));
  const tableMark = decimalMarkOf(numeric.flatMap(cellsOf)) ?? (delimiter === ";" ? "," : ".");
  const marks = new Map(numeric.map((name) => [name, decimalMarkOf(cellsOf(name)) ?? tableMark]));
  return records.map(({ number, cell, caseId }) => ({
    number,
    cell,
    caseId,
    path: `${table.path}, row ${number}`,
    text: model.text ? cell("text") : null,
    row: columns.length ? columns.map(({ name }) => [name, cell(name)]) : null,
    unclear: numeric.filter((name) => isAmbiguous(cell(name)) && !cell(name).includes(marks.get(name))),
  }));
}

/** The pictures, recordings or graphs that a table names, with their case ids, frames and rows. */
async function filesNamedIn(table, model, tell, sources) {
  const [found, absent, unnumbered] = [[], [], []];
  // Files that were chosen one by one come without their folders.
  const find = (name) => sources.get(folderOf(table.path) + name) ?? sources.get(name.split("/").at(-1));
  for (const { number, cell, caseId, row, unclear } of await casesIn(table, model, tell)) {
    const name = cell(kindOf(model)).replaceAll("\\", "/").replace(/^\.\//, "");
    // A WFDB record goes by either of its files, or by their name alone.
    const source = (model.signal && find(`${name.replace(/\.(dat|mat)$/i, "")}.hea`)) || find(name);
    const frame = model.image ? cell("frame") : "";
    const said = ["rate", "unit", "channels"].map((part) => [part, cell(`signal_${part}`)]).filter(([, text]) => text);
    const described = model.signal && said.length ? Object.fromEntries(said) : source?.described;
    if (!source) absent.push(name || `row ${number}`);
    else if (!/^\d*$/.test(frame)) unnumbered.push(number);
    else found.push({ ...source, caseId, described, row, unclear, frame: frame ? Number(frame) : null });
  }
  if (absent.length) {
    const things = counted(absent.length, nounOf(model));
    tell(`${things} did not come with it: ${listed(absent, 3)}. Add the folder that has both.`);
  }
  if (unnumbered.length) tell(`Left out row ${listed(unnumbered, 8)}, whose frame is not 0, 1, 2 and so on.`);
  return found;
}
