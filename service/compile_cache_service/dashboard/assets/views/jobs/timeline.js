// A run's lookups and compiles in order, each with a bar for when it ran.

import { Button, CsvButton, Tabs } from "../../components/controls.js";
import { Card, Nothing } from "../../components/layout.js";
import { Badge, Layer, Name, Outcome } from "../../components/marks.js";
import { NumberedPager, Table } from "../../components/table.js";
import { getFile } from "../../lib/api.js";
import { count, duration, rankRanges } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { entryLink } from "../../lib/links.js";
import { describeOutcome } from "../../lib/outcomes.js";
import { route, setParams } from "../../lib/route.js";

export const STEPS_A_PAGE = 500;

export function Timeline({ job, page }) {
  const { params } = route.use();
  const rank = params.rank ? Number(params.rank) : null;
  const steps = job.steps
    .map((step, position) => ({ ...step, position }))
    .filter((step) => params.steps !== "missed" || step.outcome !== "hit")
    .filter((step) => rank === null || step.ranks.some(([from, to]) => from <= rank && rank <= to));
  const start = Math.min(...job.steps.map((step) => step.start));
  const span = Math.max(...job.steps.map((step) => step.end)) - start || 1;
  const columns = [
    { label: "Function", kind: "main", cell: (step) => html`<${Subject} step=${step} job=${job} />` },
    { label: "Outcome", cell: (step) => html`<${Outcome} of=${step} />` },
    job.rank_count > 1 && { label: "Ranks", kind: "extra", cell: (step) => html`<${StepRanks} step=${step} job=${job} />` },
    { label: "Took", hint: "The lookup and any compile, for an average rank", kind: "number", cell: took },
    { label: "Saved", hint: "For an average rank", kind: "number wide", cell: saved },
    {
      label: html`<span class="ruler"><span>0</span><span>${duration(span / 2)}</span><span>${duration(span)}</span></span>`,
      kind: "track extra",
      cell: (step) => html`<${Bar} step=${step} start=${start} span=${span} />`,
    },
  ];
  const query = { namespace: job.namespace, job: job.job, run: job.run };
  const actions = html`
    ${rank !== null && html`
      <${Button} icon="close" title="Show every rank" onClick=${() => setParams({ rank: null })}>Rank ${rank} only<//>`}
    <${Tabs} label="Steps" param="steps" options=${[["", "All"], ["missed", "Not hits"]]} />
    <${CsvButton} name="timeline" file=${() => getFile("timeline.csv", query)} />`;
  return html`
    <${Card} title="Timeline" note="An indented step is part of another, whose time includes it." actions=${actions} flush>
      ${steps.length
        ? html`<${Table} label="Timeline" columns=${columns.filter(Boolean)} rows=${steps}
            rowKey=${(step) => step.position} rowTone=${(step) => (step.disagrees ? "flagged" : "")} />`
        : html`<${Nothing} title="No step matches" />`}
      ${job.total_steps > page.limit && html`<${NumberedPager} page=${page} total=${job.total_steps} noun="step" />`}
    <//>`;
}

function Subject({ step, job }) {
  const name = html`<${Name} text=${step.function} />`;
  const repeats = Math.round(step.events / step.rank_count);
  return html`
    <div class=${step.nested ? "nested" : ""}>
      <span class="line">
        <${Layer} kind=${step.kind} />
        ${step.key ? html`<a class="row-link" href=${entryLink({ ...step, namespace: job.namespace })}>${name}</a>` : name}
        ${repeats > 1 && html`<span class="muted">×${count(repeats)}</span>`}
      </span>
      ${step.reason && html`<small title=${step.reason}><bdi>${step.reason}</bdi></small>`}
    </div>`;
}

function StepRanks({ step, job }) {
  if (step.disagrees) return html`<${Badge} tone="error">${rankRanges(step.ranks, 2)}<//>`;
  return html`<span class="muted">${step.rank_count === job.rank_count ? "all" : rankRanges(step.ranks, 2)}</span>`;
}

const took = (step) => duration((step.lookup_seconds + step.compile_seconds) / step.rank_count);

const saved = (step) =>
  step.saved_seconds > 0 && html`<span class=${step.nested ? "muted" : "text hit"}>${duration(step.saved_seconds / step.rank_count)}</span>`;

function Bar({ step, start, span }) {
  const share = (seconds) => `${(100 * seconds) / span}%`;
  const words = `From ${duration(step.start - start)} to ${duration(step.end - start)}`;
  return html`
    <span class="bar ${describeOutcome(step).tone} ${step.nested ? "thin" : ""}" role="img" aria-label=${words}
      title=${words} style=${{ marginLeft: share(step.start - start), width: share(step.end - step.start) }} />`;
}
