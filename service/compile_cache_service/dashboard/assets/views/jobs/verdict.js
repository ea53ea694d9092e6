// A run's start, in a sentence or two.

import { Notice } from "../../components/layout.js";
import { counted, duration, ranks, sentence } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { lookups } from "../../lib/outcomes.js";
import { headline } from "../causes/wording.js";

export const Verdict = ({ job }) => html`
  <section class="stack verdict" aria-label="Summary"><${Start} job=${job} /><${Disagreement} job=${job} /></section>`;

function Start({ job }) {
  const unserved = lookups(job) - job.hits - job.local_hits;
  // Ranks move in step, so the slowest one is what the job waited for.
  const slowest = job.ranks.reduce((most, rank) => Math.max(most, rank.compile_seconds), 0);
  const waited = job.ranks.reduce((most, rank) => Math.max(most, rank.waited_seconds), 0);
  const waiting = waited > 0 && ` Waiting for another machine's compile took up to ${duration(waited)} a rank.`;
  if (!unserved && !job.mismatches) {
    return html`
      <${Notice} tone="hit">
        <b>Every lookup hit</b>, which saved ${duration(job.saved_seconds)} of compiling.${waiting}
      <//>`;
  }
  const [cause] = job.causes;
  const cost = slowest
    ? `${job.rank_count > 1 ? "The slowest rank" : "This run"} spent ${duration(slowest)} compiling.`
    : `${counted(unserved + job.mismatches, "lookup")} did not give a usable hit.`;
  return html`
    <${Notice} tone="miss">
      <b>${cost}</b>
      ${cause && html` The cause that cost the most${cause.function && html`, in <code><bdi>${cause.function}</bdi></code>,`} was:
        ${" "}<bdi>${headline(cause)}</bdi>.`}${waiting}
      ${job.catching_up && " Its latest misses are still being explained."}
    <//>`;
}

function Disagreement({ job }) {
  const odd = job.ranks.filter((rank) => rank.disagrees).map(({ rank }) => rank);
  return odd.length > 0 && html`
    <${Notice}>
      <b>${sentence(ranks(odd))} compiled what other ranks did not have to.</b>
      ${" "}Ranks that compile when others hit hold up the whole job. Compare their hosts, inputs and settings.
    <//>`;
}
