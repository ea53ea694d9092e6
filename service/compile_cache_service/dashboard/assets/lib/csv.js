// Tables as CSV files in which users' text stays text, as in reports/spreadsheet.py.

// A spreadsheet runs a cell that starts like a formula, in the full-width forms too.
const FORMULA = /^[\s\p{C}]*[=+\-@＝＋－＠]|^[\t\r\n]/u;
// It turns the job 1e5 or the version 2.10 into a number or a date.
const NUMBER = /^\s*[\p{Nd}.][\p{Nd}.,:/eE+\- ]*$/u;
// Where the list separator is a semicolon, it starts a new cell after one.
const FORMULA_WITHIN = /(?<=[;\t\r\n])(?=["' ]*[=+\-@])/g;
// Excel reads a file as UTF-8 only if it starts with this.
const BYTE_ORDER_MARK = "\ufeff";

function cell(value) {
  if (typeof value !== "string") return String(value ?? "");
  const text = value.replaceAll("\0", "\ufffd").replace(FORMULA_WITHIN, "'");
  const mark = FORMULA.test(text) || NUMBER.test(text) ? "'" : "";
  return `"${mark}${text.replaceAll('"', '""')}"`;
}

/** `rows` are objects with the same fields, whose names become the headings. */
export function csvFile(rows) {
  const lines = [Object.keys(rows[0] ?? {}), ...rows.map(Object.values)];
  const text = lines.map((line) => `${line.map(cell).join(",")}\r\n`);
  return new Blob([BYTE_ORDER_MARK, ...text], { type: "text/csv" });
}
