// Lookups and compile time, over time.

import { Chart } from "../../components/chart.js";
import { CsvButton, Tabs } from "../../components/controls.js";
import { Card } from "../../components/layout.js";
import { Legend } from "../../components/marks.js";
import { getFile } from "../../lib/api.js";
import { compact, count, duration, percent } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { OUTCOMES, lookups } from "../../lib/outcomes.js";
import { route } from "../../lib/route.js";
import { useScope } from "../../lib/scope.js";

const TIMES = [
  { field: "saved_seconds", label: "Saved", tone: "hit" },
  { field: "compile_seconds", label: "Spent compiling", tone: "miss" },
];

const MOST_BARS = 75;
const BAR_SECONDS = [1, 5, 10, 30, 60, 180, 360, 720, 1440, 2880, 10080].map((minutes) => minutes * 60);

const ROUND = Array.from({ length: 12 }, (_, power) => [1, 2, 5].map((n) => n * 10 ** power)).flat();
const COUNT_AXIS = { increments: ROUND, format: compact };
const SHARE_AXIS = { increments: [0.25], format: (share) => `${share * 100}%` };
const TIME_AXIS = {
  increments: [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, ...ROUND.map((n) => n * 3600)],
  format(seconds, step) {
    const [unit, length] = step >= 3600 ? ["h", 3600] : step >= 60 ? ["min", 60] : ["s", 1];
    return seconds ? `${compact(seconds / length)} ${unit}` : "0";
  },
};

export function Trends({ overview }) {
  const { query } = useScope();
  const { points, step } = widened(overview.series, overview.step_seconds);
  const asShares = route.use().params.lookups === "share";
  const seriesOf = (fields, format, value = (point, field) => point[field]) =>
    fields.map(({ field, label, tone }) => (
      { label, tone, value: format(value(overview, field)), values: points.map((point) => value(point, field)) }
    ));
  const common = { step, times: points.map(({ time }) => time) };
  const tabs = html`<${Tabs} label="Show lookups as" param="lookups" options=${[["", "Count"], ["share", "Rate"]]} />`;
  const counts = asShares
    ? { series: seriesOf(OUTCOMES, percent, shareOf), format: percent, axis: SHARE_AXIS }
    : { series: seriesOf(OUTCOMES, count), format: count, axis: COUNT_AXIS };
  return html`
    <div class="columns">
      <${Trend} label="Lookups" ...${common} ...${counts} actions=${tabs} />
      <${Trend} label="Compile time" ...${common} series=${seriesOf(TIMES, duration)} format=${duration} axis=${TIME_AXIS}
        actions=${html`<${CsvButton} name="series" file=${() => getFile("series.csv", query)} />`} />
    </div>`;
}

const shareOf = (counts, field) => counts[field] / lookups(counts) || 0;

const Trend = ({ actions, ...chart }) => html`
  <${Card} title=${chart.label} note="Each bar is ${stepInWords(chart.step)}" actions=${actions}>
    <${Chart} ...${chart} />
    <${Legend} items=${chart.series} />
  <//>`;

/** Sums the service's steps into bars that are wide enough to read. */
function widened(series, fineStep) {
  const fits = (step) => step % fineStep === 0 && (series.length * fineStep) / step <= MOST_BARS;
  const step = BAR_SECONDS.find(fits) ?? fineStep;
  const bars = new Map();
  for (const point of series) {
    const time = point.time - (point.time % step);
    const bar = bars.get(time) ?? { time };
    for (const { field } of [...OUTCOMES, ...TIMES]) bar[field] = (bar[field] ?? 0) + point[field];
    bars.set(time, bar);
  }
  return { points: [...bars.values()], step };
}

function stepInWords(seconds) {
  const [unit, length] = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]]
    .find(([, each]) => seconds % each === 0);
  return seconds === length ? `one ${unit}` : `${seconds / length} ${unit}s`;
}
