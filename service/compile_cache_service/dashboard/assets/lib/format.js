// Numbers, sizes and times in words. Sizes are decimal, as cachectl's are.

export const NONE = "–";

const fixed = (number, digits) =>
  number.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });

export const count = (number) => fixed(number, 0);

export const compact = (number) => number.toLocaleString("en-US", { notation: "compact" });

export const counted = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;

/** Says 0% and 100% only when they are exact. */
export function percent(share) {
  if (share == null) return NONE;
  return `${fixed(100 * (share > 0 && share < 1 ? Math.min(Math.max(share, 0.001), 0.999) : share), 1)}%`;
}

export const served = (counts) => `${count(counts.functions_served)} of ${count(counts.functions)}`;

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds === 0) return "0 s";
  if (seconds < 0.9995) return `${fixed(seconds * 1000, seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 120) return `${fixed(seconds, 1)} s`;
  return seconds < 7200 ? `${fixed(seconds / 60, 1)} min` : `${fixed(seconds / 3600, 1)} h`;
}

export function size(bytes) {
  if (bytes < 1000) return counted(bytes, "byte");
  const units = ["kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.floor(Math.log10(bytes) / 3), units.length);
  return `${fixed(bytes / 1000 ** power, 1)} ${units[power - 1]}`;
}

export function ago(time) {
  const age = Date.now() / 1000 - time;
  if (age < 60) return "just now";
  if (age < 3600) return `${Math.floor(age / 60)} min ago`;
  if (age < 86400) return `${Math.floor(age / 3600)} h ago`;
  return `${counted(Math.floor(age / 86400), "day")} ago`;
}

const inWords = (options) => {
  const format = new Intl.DateTimeFormat("en-US", { hourCycle: "h23", ...options });
  return (time) => format.format(time * 1000);
};
const DAY = { month: "short", day: "numeric" };
const CLOCK = { hour: "2-digit", minute: "2-digit" };

export const day = inWords(DAY);
export const clock = inWords(CLOCK);
export const moment = inWords({ ...DAY, ...CLOCK });
export const exactMoment = inWords({ dateStyle: "medium", timeStyle: "long" });
export const iso = (time) => (time ? new Date(time * 1000).toISOString() : "");

export const shortKey = (key) => key.slice(0, 12);

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Inclusive ranges, [[0, 2], [5, 5]], give "ranks 0–2, 5". */
export function rankRanges(ranges, most = 4) {
  const total = ranges.reduce((sum, [from, to]) => sum + to - from + 1, 0);
  const shown = ranges.slice(0, most).map(([from, to]) => (from === to ? from : `${from}–${to}`));
  const rest = ranges.length > most ? `, … ${count(total)} in all` : "";
  return `${total === 1 ? "rank" : "ranks"} ${shown.join(", ")}${rest}`;
}

/** The same, from ranks in order. */
export function ranks(numbers) {
  const ranges = [];
  for (const number of numbers) {
    if (ranges.at(-1)?.[1] === number - 1) ranges.at(-1)[1] = number;
    else ranges.push([number, number]);
  }
  return rankRanges(ranges);
}
