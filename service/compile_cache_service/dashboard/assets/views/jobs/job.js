// One run of a job. It leads with the answer to "why did it start slowly?".

import { Select } from "../../components/controls.js";
import { Headline } from "../../components/headline.js";
import { Card, Figure, Figures, PageHead } from "../../components/layout.js";
import { Loaded } from "../../components/loaded.js";
import { Ago, Name } from "../../components/marks.js";
import { NumberedPager, usePage } from "../../components/table.js";
import { counted, duration, size } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { useLive } from "../../lib/live.js";
import { link, linkBack, route, setParams } from "../../lib/route.js";
import { CauseList } from "../causes/cause-list.js";
import { Ranks } from "./ranks.js";
import { STEPS_A_PAGE, Timeline } from "./timeline.js";
import { Verdict } from "./verdict.js";

const CAUSES_A_PAGE = 5;

export function Job() {
  const { params } = route.use();
  const name = params.name ?? "";
  const page = usePage(STEPS_A_PAGE);
  const answer = useLive("job", {
    namespace: params.in, job: name, run: params.run, rank: params.rank, outcome: params.steps, ...page,
  });
  const { data: job } = answer;
  return html`
    <${PageHead} title=${name || "Unnamed job"} parent=${{ label: "Jobs", href: linkBack("jobs") }}
      subtitle=${job && html`
        ${job.script && job.script !== job.job && html`<${Name} text=${job.script} /> · `}${job.namespace} · ${counted(job.rank_count, "rank")} · torch${" "}
        <${Name} text=${job.torch_version} unnamed="unknown" /> · started <${Ago} time=${job.first_time} />`}>
      ${job && html`
        <${Select} label="Run" value=${String(job.run)}
          options=${job.runs.map((run, index) => [String(run), `Run #${run}${index ? "" : " (latest)"}`])}
          onChange=${(run) => setParams({ run, page: null, rank: null, open: null, causes: null, ranks: null })} />
        <a class="button" href=${link("entries", { namespace: job.namespace, by: "exact-job", q: job.job })}>Its entries</a>`}
    <//>
    <${Loaded} answer=${answer}>${(job) => html`
      <${Verdict} job=${job} />
      <${Totals} job=${job} />
      ${job.causes.length > 0 && html`<${JobCauses} key=${job.run} causes=${job.causes} />`}
      <${Timeline} job=${job} page=${page} />
      <${Ranks} job=${job} />`}
    <//>`;
}

function Totals({ job }) {
  const eachRank = (seconds) =>
    job.rank_count > 1 ? `${duration(seconds / job.rank_count)} per rank` : "on its one rank";
  return html`
    <${Figures}>
      <${Headline} counts=${job} />
      <${Figure} label="Compile time saved" value=${duration(job.saved_seconds)}>${eachRank(job.saved_seconds)}<//>
      <${Figure} label="Fetched" value=${size(job.served_bytes)}>
        ${job.waits ? `after ${duration(job.waited_seconds)} of waiting for others` : `in ${counted(job.hits, "hit")}`}
      <//>
    <//>`;
}

function JobCauses({ causes }) {
  const page = usePage(CAUSES_A_PAGE, "causes");
  const total = causes.reduce((sum, cause) => sum + cause.compile_seconds, 0);
  return html`
    <${Card} title="Why it missed" flush>
      <${CauseList} causes=${causes.slice(page.offset, page.offset + page.limit)} total=${total} withinJob />
      ${causes.length > page.limit && html`<${NumberedPager} page=${page} total=${causes.length} noun="cause" param="causes" />`}
    <//>`;
}
