// Lookups and compile time, over time.

import { Chart } from "../../components/chart.js";
import { CsvButton } from "../../components/controls.js";
import { Card } from "../../components/layout.js";
import { Legend } from "../../components/marks.js";
import { getFile } from "../../lib/api.js";
import { compact, count, duration } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { OUTCOMES } from "../../lib/outcomes.js";
import { useScope } from "../../lib/scope.js";

const TIMES = [
  { field: "saved_seconds", label: "Saved", tone: "hit" },
  { field: "compile_seconds", label: "Spent compiling", tone: "miss" },
];

const ROUND = Array.from({ length: 12 }, (_, power) => [1, 2, 5].map((n) => n * 10 ** power)).flat();
const COUNT_AXIS = { increments: ROUND, format: compact };
const TIME_AXIS = {
  increments: [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, ...ROUND.map((n) => n * 3600)],
  format(seconds, step) {
    const [unit, length] = step >= 3600 ? ["h", 3600] : step >= 60 ? ["min", 60] : ["s", 1];
    return seconds ? `${compact(seconds / length)} ${unit}` : "0";
  },
};

export function Trends({ overview }) {
  const { query } = useScope();
  const csv = html`<${CsvButton} name="series" file=${() => getFile("series.csv", query)} />`;
  return html`
    <div class="columns">
      <${Trend} title="Lookups" overview=${overview} fields=${OUTCOMES} format=${count} axis=${COUNT_AXIS} />
      <${Trend} title="Compile time" overview=${overview} fields=${TIMES} format=${duration} axis=${TIME_AXIS}
        actions=${csv} />
    </div>`;
}

function Trend({ title, overview, fields, format, axis, actions }) {
  const { series: points, step_seconds: step } = overview;
  const series = fields.map(({ field, label, tone }) => (
    { label, tone, value: format(overview[field]), values: points.map((point) => point[field]) }
  ));
  return html`
    <${Card} title=${title} note="Each bar is ${stepInWords(step)}" actions=${actions}>
      <${Chart} label=${title} times=${points.map(({ time }) => time)} step=${step} series=${series}
        format=${format} axis=${axis} />
      <${Legend} items=${series} />
    <//>`;
}

function stepInWords(seconds) {
  const [unit, length] = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]]
    .find(([, each]) => seconds % each === 0);
  return seconds === length ? `one ${unit}` : `${seconds / length} ${unit}s`;
}
