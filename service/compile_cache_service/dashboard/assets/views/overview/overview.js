// What the cache is worth, at a glance.

import { Connect } from "../../components/connect.js";
import { Headline } from "../../components/headline.js";
import { Figure, Figures, Notice, PageHead } from "../../components/layout.js";
import { Loaded } from "../../components/loaded.js";
import { Meter } from "../../components/marks.js";
import { NamespaceFilter, RangeFilter } from "../../components/scope-filters.js";
import { counted, duration, percent, size } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { useLive } from "../../lib/live.js";
import { link } from "../../lib/route.js";
import { useScope } from "../../lib/scope.js";
import { Breakdown } from "./breakdown.js";
import { Service, Unhealthy } from "./service.js";
import { TopCauses } from "./top-causes.js";
import { Trends } from "./trends.js";

export function Overview() {
  const answer = useLive("overview", useScope().query);
  return html`
    <${PageHead} title="Overview"><${NamespaceFilter} /><${RangeFilter} /><//>
    <${Loaded} answer=${answer}>${(overview) => html`
      <${Unhealthy} health=${overview.health} />
      ${overview.available && (overview.has_data ? html`<${Report} overview=${overview} />` : html`<${Connect} />`)}`}
    <//>`;
}

const Report = ({ overview }) => html`
  ${overview.mismatches > 0 && html`
    <${Notice}>
      <b>${counted(overview.mismatches, "hit")} differed from a fresh compile</b> in verify mode.
      ${" "}<a href=${link("misses", { outcome: "mismatch" })}>See which</a>
    <//>`}
  <${Totals} totals=${overview} />
  <${Trends} overview=${overview} />
  <div class="columns aside">
    <${TopCauses} />
    <${Service} overview=${overview} />
  </div>
  <${Breakdown} overview=${overview} />`;

function Totals({ totals }) {
  const { max_bytes: limit, stored_bytes: stored } = totals;
  const wouldHaveTaken = totals.saved_seconds + totals.compile_seconds + totals.waited_seconds;
  return html`
    <${Figures}>
      <${Headline} counts=${totals} />
      <${Figure} label="Compile time saved" value=${duration(totals.saved_seconds)}
        hint="This is what jobs would have spent without the cache, summed over ranks, less the time spent fetching.">
        <span>${wouldHaveTaken ? `of ${duration(wouldHaveTaken)} without the cache` : "Nothing compiled in this range"}</span>
        <a href=${link("misses")}>Why it missed</a>
      <//>
      <${Figure} label="Stored" value=${size(stored)} hint="This is what is stored now, whichever range is chosen.">
        <${Meter} share=${limit ? stored / limit : 0} tone=${limit && stored > limit ? "error" : "accent"} />
        <span>
          ${limit ? `${percent(stored / limit)} of ${size(limit)}` : "No limit"}${" · "}
          <a href=${link("entries")}>${counted(totals.entries, "entry", "entries")}</a>
        </span>
      <//>
    <//>`;
}
