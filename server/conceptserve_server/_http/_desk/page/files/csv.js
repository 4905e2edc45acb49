// Reads tables as spreadsheets save them, and writes one that a spreadsheet opens safely.

const DELIMITERS = [",", ";", "\t", "|"];
const HEADER_WITHIN_ROWS = 50;
const FORMULA = /^\s*[=+\-@]/;

export const nameKey = (name) => name.normalize().trim().replace(/\s+/g, " ").toLowerCase();

/**
 * Returns the `header` that has most of the `expected` columns, its `delimiter`, and the `rows`
 * below it, each with its `cells` and the `number` that a spreadsheet shows.
 */
export async function readTable(file, expected) {
  let text = await readText(file, "Save the table as CSV.");
  const hint = /^"?sep=(.)"?\r?\n/i.exec(text);
  if (hint) text = text.slice(hint[0].length);
  const wanted = new Set(expected.map(nameKey));
  let best = null;
  for (const delimiter of hint ? [hint[1]] : DELIMITERS) {
    for (const { number, cells } of rowsOf(text, delimiter)) {
      const matches = cells.filter((cell) => wanted.has(nameKey(cell))).length;
      if (!best || matches > best.matches) best = { matches, delimiter, number, header: cells.map(nameKey) };
      if (number >= HEADER_WITHIN_ROWS) break;
    }
  }
  if (!best) throw new Error("It is empty.");
  const rows = [...rowsOf(text, best.delimiter)].filter(({ number }) => number > best.number);
  const broken = rows.find((row) => row.isBroken);
  if (broken) throw new Error(`Row ${broken.number} has a quotation mark that is not closed.`);
  return { header: best.header, delimiter: best.delimiter, rows };
}

/** A file's text, in the encoding that it turns out to have. */
export async function readText(file, advice = "Save it as UTF-8.") {
  const text = decode(new Uint8Array(await file.arrayBuffer()));
  if (text.includes("\0")) throw new Error(`It is not a text file. ${advice}`);
  return text;
}

function decode(bytes) {
  const marked = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2).join()];
  try {
    return new TextDecoder(marked ?? "utf-8", { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder("windows-1252").decode(bytes);
  }
}

function* rowsOf(text, delimiter) {
  const mark = `\\u${delimiter.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const cell = new RegExp(`(?: *"([^"]*(?:""[^"]*)*)" *|([^${mark}\\r\\n]*))(${mark}|\\r\\n?|\\n|$)`, "y");
  for (let number = 1; cell.lastIndex < text.length; number++) {
    const row = { number, cells: [], isBroken: false };
    for (let end = delimiter; end === delimiter;) {
      const [, quoted, bare, ending] = cell.exec(text);
      row.cells.push(tidy(quoted?.replaceAll('""', '"') ?? bare));
      row.isBroken ||= /^ *"[^"]*$/.test(bare ?? "");
      end = ending;
    }
    if (row.cells.some(Boolean)) yield row;
  }
}

// Takes off a spreadsheet's two ways to say "this is text".
function tidy(cell) {
  const text = cell.trim();
  if (text.startsWith("'") && FORMULA.test(text.slice(1))) return text.slice(1);
  return /^="([^"]*)"$/.exec(text)?.[1] ?? text;
}

/** Text that would run as a formula gets an apostrophe. The byte-order mark tells Excel the encoding. */
export function writeTable(rows) {
  const write = (value) => {
    if (typeof value !== "string") return value ?? "";
    return `"${FORMULA.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
  };
  return new Blob(["\ufeff", ...rows.map((row) => `${row.map(write).join(",")}\r\n`)], { type: "text/csv" });
}
