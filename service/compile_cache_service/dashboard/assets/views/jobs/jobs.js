// The runs of jobs, the latest active first.

import { CsvButton, Search } from "../../components/controls.js";
import { Card, KeptFor, PageHead } from "../../components/layout.js";
import { Loaded } from "../../components/loaded.js";
import { Ago, Avoided, Badge, Name } from "../../components/marks.js";
import { NoResults } from "../../components/no-results.js";
import { NamespaceFilter, RangeFilter } from "../../components/scope-filters.js";
import { NumberedPager, Seconds, Table, usePage } from "../../components/table.js";
import { getFile } from "../../lib/api.js";
import { ago, count, counted, served } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { jobLink } from "../../lib/links.js";
import { useLive } from "../../lib/live.js";
import { route } from "../../lib/route.js";
import { useScope } from "../../lib/scope.js";

const COLUMNS = [
  {
    label: "Job",
    kind: "main",
    cell: (job) => html`
      <span class="line wrapping">
        <a class="row-link" href=${jobLink(job)}><${Name} text=${job.job} /></a>
        <span class="muted">#${job.run}</span>
        ${job.script && job.script !== job.job && html`<span class="muted extra"><${Name} text=${job.script} /></span>`}
        ${job.disagreeing_ranks > 0 && html`
          <${Badge} tone="error">${counted(job.disagreeing_ranks, "rank disagrees", "ranks disagree")}<//>`}
      </span>
      <small class="narrow">${counted(job.rank_count, "rank")} · ${ago(job.last_time)}</small>`,
  },
  { label: "Namespace", kind: "wide", cell: (job) => html`<${Name} text=${job.namespace} />` },
  { label: "Torch", kind: "wide", cell: (job) => html`<${Name} text=${job.torch_version} unnamed="unknown" />` },
  { label: "Ranks", kind: "number extra", cell: (job) => count(job.rank_count) },
  { label: "Avoided", hint: "The share of compile time avoided", kind: "number", cell: (job) => html`<${Avoided} counts=${job} />` },
  { label: "Served", hint: "Compiled functions that were served whole", kind: "number extra", cell: served },
  { label: "Compiling", hint: "Summed over ranks", kind: "number", cell: (job) => html`<${Seconds} value=${job.compile_seconds} />` },
  { label: "Saved", hint: "Summed over ranks", kind: "number extra", cell: (job) => html`<${Seconds} value=${job.saved_seconds} />` },
  { label: "Active", kind: "number extra muted", cell: (job) => html`<${Ago} time=${job.last_time} />` },
];

export function Jobs() {
  const search = route.use().params.q?.trim();
  const query = { ...useScope().query, search };
  const page = usePage(25);
  const answer = useLive("jobs", { ...query, ...page });
  return html`
    <${PageHead} title="Jobs" subtitle="Open a run to see what it compiled, and why.">
      <${NamespaceFilter} /><${RangeFilter} />
    <//>
    <${KeptFor} seconds=${answer.data?.kept_seconds} what="Runs" />
    <${Card} flush>
      <div class="toolbar">
        <${Search} label="Search jobs" />
        <${CsvButton} name="jobs" file=${() => getFile("jobs.csv", query)} />
      </div>
      <${Loaded} answer=${answer}>${({ jobs, total }) => total
        ? html`
          <div>
            <${Table} label="Jobs" columns=${COLUMNS} rows=${jobs}
              rowKey=${({ namespace, job, run }) => `${namespace}/${run}/${job}`}
              rowTone=${(job) => (job.disagreeing_ranks ? "flagged" : "")} />
            <${NumberedPager} page=${page} total=${total} noun="run" />
          </div>`
        : html`<${NoResults} title=${search ? "No job matches" : "No job ran in this range"} filters=${search ? ["q"] : []} />`}
      <//>
    <//>`;
}
