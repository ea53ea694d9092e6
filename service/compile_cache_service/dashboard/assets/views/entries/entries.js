// What is stored: search and paging.

import { Button, CsvButton, Filter, Search } from "../../components/controls.js";
import { Card, PageHead } from "../../components/layout.js";
import { Loaded } from "../../components/loaded.js";
import { NoResults } from "../../components/no-results.js";
import { NamespaceFilter } from "../../components/scope-filters.js";
import { NumberedPager, Pager, usePage } from "../../components/table.js";
import { get } from "../../lib/api.js";
import { csvFile } from "../../lib/csv.js";
import { counted, iso } from "../../lib/format.js";
import { html, useState } from "../../lib/html.js";
import { useLive } from "../../lib/live.js";
import { LAYERS } from "../../lib/outcomes.js";
import { useRights } from "../../lib/rights.js";
import { route, setParams } from "../../lib/route.js";
import { useScope } from "../../lib/scope.js";
import { EntryTable } from "./entry-table.js";
import { PurgeMatching } from "./purge-matching.js";

const ENTRIES_A_PAGE = 25;
const EXPORT_PAGE = 1000;
const MAX_EXPORTED = 100_000;
const NEWEST_FIRST = "-stored";
// Each has its name in the address, its label and the service's name for it.
const SEARCHES = [
  ["", "Function, job or key", "search"], ["function", "Function", "function"], ["key", "Key", "key"],
  ["job", "Job", "job_contains"], ["exact-job", "Exact job", "job"], ["writer", "Writer", "writer"],
];

function filtersOf({ q = "", by, kind, pinned }) {
  const [, , field] = SEARCHES.find(([name]) => name === by) ?? SEARCHES[0];
  return { [field]: q.trim(), kind, pinned };
}

export function Entries() {
  const { params } = route.use();
  const query = { namespace: useScope().namespace, ...filtersOf(params) };
  const page = usePage(ENTRIES_A_PAGE);
  const order = params.sort || NEWEST_FIRST;
  const answer = useLive("entries", { ...query, ...page, sort: order });
  const { administersAll, administered } = useRights();
  const [purging, setPurging] = useState(false);
  const filters = ["q", "kind", "pinned"].filter((name) => params[name]);
  return html`
    <${PageHead} title="Entries" subtitle="These entries are stored now.${order === NEWEST_FIRST ? " The newest come first." : ""}">
      <${NamespaceFilter} />
      ${(administersAll || administered.length > 0) && html`
        <${Button} class="button danger" icon="trash" onClick=${() => setPurging(true)}>Purge…<//>`}
    <//>
    <${Card} flush>
      <div class="toolbar">
        <${Search} label="Search entries" />
        <${Filter} label="Search by" param="by" options=${SEARCHES} />
        <${Filter} label="Layer" param="kind" options=${[["", "All layers"], ...LAYERS]} />
        <${Filter} label="Pins" param="pinned" options=${[["", "Pinned or not"], ["true", "Pinned"], ["false", "Not pinned"]]} />
        <${CsvButton} name="entries" file=${() => exportEntries(query)} />
      </div>
      <${Loaded} answer=${answer}>${({ entries, total }) => html`
        <div>
          ${entries.length > 0
            ? html`<${EntryTable} label="Entries" entries=${entries} order=${order} />`
            : !total && html`<${NoResults} title=${filters.length ? "No entry matches" : "Nothing is stored"} filters=${filters} timeless />`}
          ${total === null
            ? html`<${EndlessPager} page=${page} />`
            : total > 0 && html`<${NumberedPager} page=${page} total=${total} noun="entry" nouns="entries" />`}
        </div>`}
      <//>
    <//>
    ${purging && html`<${PurgeMatching} list=${query} onClose=${() => setPurging(false)} />`}`;
}

function EndlessPager({ page: { limit, offset } }) {
  const number = offset / limit + 1;
  return html`<${Pager} summary="Too many match to count them"
    onPrevious=${number > 1 && (() => setParams({ page: number - 1 }))} onNext=${() => setParams({ page: number + 1 })} />`;
}

async function exportEntries(query) {
  const rows = [];
  let after;
  do {
    const page = await get("entries", { ...query, limit: EXPORT_PAGE, after });
    rows.push(...page.entries.map((row) => ({ ...row, stored_at: iso(row.stored_at), used_at: iso(row.used_at) })));
    if (rows.length > MAX_EXPORTED) {
      throw new Error(`over ${counted(MAX_EXPORTED, "entry", "entries")} match; narrow the search`);
    }
    after = page.next;
  } while (after);
  return csvFile(rows);
}
