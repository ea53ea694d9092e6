// Tables as CSV files in which users' text stays text.

// A spreadsheet runs a cell that starts like a formula, in the full-width forms too.
const FORMULA = /^[\s\p{C}]*[=+\-@＝＋－＠]|^[\t\r\n]/u;
// Excel reads a file as UTF-8 only if it starts with this.
const BYTE_ORDER_MARK = "\ufeff";

function cell(value) {
  if (typeof value !== "string") return String(value ?? "");
  return `"${FORMULA.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

/** `rows` are objects with the same fields, whose names become the headings. */
export function csvFile(rows) {
  const lines = [Object.keys(rows[0] ?? {}), ...rows.map(Object.values)];
  const text = lines.map((line) => `${line.map(cell).join(",")}\r\n`);
  return new Blob([BYTE_ORDER_MARK, ...text], { type: "text/csv" });
}
