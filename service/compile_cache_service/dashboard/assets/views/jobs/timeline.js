// A run's lookups and compiles in order, each with a bar for when it ran.

import { Button, CsvButton, Tabs } from "../../components/controls.js";
import { Card, Nothing } from "../../components/layout.js";
import { Badge, Layer, Name, Outcome } from "../../components/marks.js";
import { NumberedPager, Table } from "../../components/table.js";
import { getFile } from "../../lib/api.js";
import { count, duration, rankRanges } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { entryLink } from "../../lib/links.js";
import { describeOutcome, layerName } from "../../lib/outcomes.js";
import { route, setParams } from "../../lib/route.js";
import { place } from "./time-scale.js";

export const STEPS_A_PAGE = 500;

export function Timeline({ job, page }) {
  const { params } = route.use();
  const rank = params.rank ? Number(params.rank) : null;
  const steps = place(job.steps);
  const origin = Math.min(job.first_time, job.steps[0]?.start);
  const columns = [
    { label: "Function", kind: "main", cell: (step) => html`<${Subject} step=${step} job=${job} />` },
    { label: "Outcome", cell: (step) => html`<${Outcome} of=${step} />` },
    job.rank_count > 1 && { label: "Ranks", kind: "extra", cell: (step) => html`<${StepRanks} step=${step} job=${job} />` },
    { label: "Took", hint: "The lookup and any compile, for an average rank", kind: "number", cell: took },
    { label: "Saved", hint: "For an average rank", kind: "number wide", cell: saved },
    { label: "Began", hint: "After the run's first lookup", kind: "number muted extra", cell: (step) => `+${duration(step.start - origin)}` },
    { label: "When", kind: "track extra", cell: (step) => html`<${Bar} step=${step} />` },
  ];
  const query = { namespace: job.namespace, job: job.job, run: job.run };
  const actions = html`
    ${rank !== null && html`
      <${Button} icon="close" title="Show every rank" onClick=${() => setParams({ rank: null, page: null })}>Rank ${rank} only<//>`}
    <${Tabs} label="Steps" param="steps" options=${[["", "All"], ["missed", "Not hits"]]} />
    <${CsvButton} name="timeline" file=${() => getFile("timeline.csv", query)} />`;
  return html`
    <${Card} title="Timeline" note="An indented step is part of another, whose time includes it. Long idle stretches are drawn shorter." actions=${actions} flush>
      ${steps.length
        ? html`<${Table} label="Timeline" columns=${columns.filter(Boolean)} rows=${steps}
            rowKey=${(step) => step.position} rowTone=${(step) => (step.disagrees ? "flagged" : "")} />`
        : html`<${Nothing} title="No step matches" />`}
      ${job.total_steps > page.limit && html`<${NumberedPager} page=${page} total=${job.total_steps} noun="step" />`}
    <//>`;
}

function Subject({ step, job }) {
  const name = html`<${Name} text=${step.function} unnamed=${layerName(step.kind)} />`;
  const repeats = Math.round(step.events / step.rank_count);
  return html`
    <div class=${step.nested ? "nested" : ""}>
      <span class="line">
        <${Layer} kind=${step.kind} />
        ${step.key ? html`<a class="row-link" href=${entryLink({ ...step, namespace: job.namespace })}>${name}</a>` : name}
        ${repeats > 1 && html`<span class="muted">×${count(repeats)}</span>`}
      </span>
      <small class="narrow">${job.rank_count > 1 && `${rankRanges(step.ranks, 2)} · `}+${duration(Math.max(0, step.start - job.first_time))}</small>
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

const Bar = ({ step }) => html`
  <span class="bar ${describeOutcome(step).tone} ${step.nested ? "thin" : ""}" aria-hidden="true"
    style=${{ marginLeft: `${100 * step.left}%`, width: `${100 * step.width}%` }} />`;
