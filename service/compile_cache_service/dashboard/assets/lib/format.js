// Numbers, sizes and times in words. Sizes are decimal, as cachectl's are.

export const NONE = "–";

const fixed = (number, digits) =>
  number.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });

export const count = (number) => fixed(number, 0);

export const compact = (number) => number.toLocaleString("en-US", { notation: "compact" });

export const counted = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;

export const percent = (share) => (share == null ? NONE : `${fixed(share * 100, 1)}%`);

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

/** [0, 1, 2, 5] gives "ranks 0–2, 5". */
export function ranks(numbers, most = 6) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  const shown = runs.slice(0, most).map(([from, to]) => (from === to ? from : `${from}–${to}`));
  const rest = runs.length > most ? `, … ${count(numbers.length)} in all` : "";
  return `${numbers.length === 1 ? "rank" : "ranks"} ${shown.join(", ")}${rest}`;
}
