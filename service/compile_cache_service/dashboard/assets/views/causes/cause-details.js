// An opened cause: what differed, what to do, and which jobs it affected.

import { Facts } from "../../components/layout.js";
import { Ago, Name } from "../../components/marks.js";
import { ranks, shortKey } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { entryLink, jobLink } from "../../lib/links.js";
import { Difference } from "./difference.js";

const MOST_LINKS = 5;

export function CauseDetails({ cause, withinJob }) {
  const { namespace, kind, differences, nearest_key: nearest } = cause;
  const keyLink = (key) => html`<a class="mono" href=${entryLink({ namespace, kind, key })}>${shortKey(key)}</a>`;
  const runs = cause.runs.length ? cause.runs : cause.jobs.map((job) => ({ job }));
  const toRun = ({ job, run }) => html`<a href=${jobLink({ namespace, job, run })}><${Name} text=${job} />${run && ` #${run}`}</a>`;
  const remedy = cause.remedy || cause.advice;
  return html`
    <div class="cause-details stack">
      ${differences.length > 0
        ? html`<${Difference} differences=${differences} cached=${nearest && keyLink(nearest)} />`
        : cause.reasons.length > 1 && html`
          <ul class="reasons">${cause.reasons.map((reason) => html`<li><bdi>${reason}</bdi></li>`)}</ul>`}
      ${remedy && html`<p class="remedy"><b>${cause.remedy ? "To cache it" : "What to do"}</b><bdi>${remedy}</bdi></p>`}
      <${Facts} items=${[
        ["Code", cause.where && html`<bdi class="mono">${cause.where}</bdi>`],
        ["Recent runs", !withinJob && some(runs.map(toRun))],
        [withinJob ? "Ranks" : "In the latest", cause.ranks.length > 0 && ranks(cause.ranks)],
        ["Keys", some(cause.keys.map(keyLink))],
        ["Seen", cause.time && html`<${Ago} time=${cause.time} />`],
      ]} />
    </div>`;
}

const some = (links) => links.length > 0 && html`
  <span class="links">${links.slice(0, MOST_LINKS)}${links.length > MOST_LINKS && "…"}</span>`;
