// An opened cause: what differed, what to do, and which jobs it affected.

import { Facts } from "../../components/layout.js";
import { Ago, Name } from "../../components/marks.js";
import { ranks, shortKey } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { entryLink, jobLink } from "../../lib/links.js";
import { Difference } from "./difference.js";
import { advice } from "./wording.js";

const MOST_LINKS = 5;

export function CauseDetails({ cause, withinJob }) {
  const { namespace, kind, differences, nearest_key: nearest } = cause;
  const keyLink = (key) => html`<a class="mono" href=${entryLink({ namespace, kind, key })}>${shortKey(key)}</a>`;
  const toJob = (job) => html`<a href=${jobLink({ namespace, job })}><${Name} text=${job} /></a>`;
  const remedy = advice(cause);
  return html`
    <div class="cause-details stack">
      ${differences.length > 0
        ? html`<${Difference} differences=${differences} cached=${nearest && keyLink(nearest)} />`
        : cause.reasons.length > 1 && html`
          <ul class="reasons">${cause.reasons.map((reason) => html`<li><bdi>${reason}</bdi></li>`)}</ul>`}
      ${remedy && html`<p class="remedy"><b>${cause.remedy ? "To cache it" : "What to do"}</b><bdi>${remedy}</bdi></p>`}
      <${Facts} items=${[
        ["Recent jobs", !withinJob && some(cause.jobs.map(toJob))],
        ["Ranks", withinJob && cause.ranks.length > 0 && ranks(cause.ranks)],
        ["Keys", some(cause.keys.map(keyLink))],
        ["Seen", cause.time && html`<${Ago} time=${cause.time} />`],
      ]} />
    </div>`;
}

const some = (links) => links.length > 0 && html`
  <span class="links">${links.slice(0, MOST_LINKS)}${links.length > MOST_LINKS && "…"}</span>`;
