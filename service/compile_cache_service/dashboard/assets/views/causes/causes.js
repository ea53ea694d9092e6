// Why it missed: the fleet's causes, the costliest first.

import { CsvButton, Filter } from "../../components/controls.js";
import { Card, KeptFor, Notice, PageHead } from "../../components/layout.js";
import { Loaded } from "../../components/loaded.js";
import { NoResults } from "../../components/no-results.js";
import { NamespaceFilter, RangeFilter } from "../../components/scope-filters.js";
import { NumberedPager, usePage } from "../../components/table.js";
import { getFile } from "../../lib/api.js";
import { counted, duration, moment } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { useLive } from "../../lib/live.js";
import { route } from "../../lib/route.js";
import { useScope } from "../../lib/scope.js";
import { CauseList } from "./cause-list.js";
import { nothingMissed } from "./wording.js";

const OUTCOMES = [
  ["", "All outcomes"], ["miss", "Misses"], ["bypass", "Bypasses"], ["error", "Errors"], ["timeout", "Timeouts"],
  ["store_failure", "Store failures"], ["mismatch", "Mismatches"],
];

export function Causes() {
  const { outcome } = route.use().params;
  const query = { ...useScope().query, outcome };
  const page = usePage(25);
  const answer = useLive("causes", { ...query, ...page });
  const csv = html`<${CsvButton} name="causes" file=${() => getFile("causes.csv", query)} />`;
  return html`
    <${PageHead} title="Why it missed" subtitle="Causes are ranked by the compile time that they cost the fleet.">
      <${Filter} label="Outcome" param="outcome" options=${OUTCOMES} /><${NamespaceFilter} /><${RangeFilter} />
    <//>
    <${Loaded} answer=${answer}>${({ causes, total, events, compile_seconds: cost, start, catching_up, kept_seconds: kept }) => html`
      <${KeptFor} seconds=${kept} what="Causes" />
      ${catching_up && html`<${Notice} tone="accent">Some misses are still being explained, and will join the list.<//>`}
      ${total
        ? html`
          <${Card} title="${duration(cost)} of compiling, after ${counted(events, "lookup")}"
            note=${start && `Since ${moment(start)}`} actions=${csv} flush>
            <${CauseList} causes=${causes} total=${cost} />
            <${NumberedPager} page=${page} total=${total} noun="cause" />
          <//>`
        : !catching_up && html`<${Card}><${NoResults} title=${nothingMissed(kept)} filters=${outcome ? ["outcome"] : []} timeless=${kept} /><//>`}`}
    <//>`;
}
