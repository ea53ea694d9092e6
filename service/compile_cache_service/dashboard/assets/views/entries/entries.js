// What is stored: search and paging.

import { Button, CsvButton, Filter, Search } from "../../components/controls.js";
import { Card, Nothing, PageHead } from "../../components/layout.js";
import { Loaded } from "../../components/loaded.js";
import { NoResults } from "../../components/no-results.js";
import { NamespaceFilter } from "../../components/scope-filters.js";
import { Pager } from "../../components/table.js";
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
const SEARCHES = [["", "Function, job or key"], ["function", "Function"], ["key", "Key"], ["job", "Job"], ["writer", "Writer"]];

function filtersOf({ q = "", by, kind, pinned }) {
  const [field] = SEARCHES.find(([name]) => name === by) ?? [];
  return { [field || "search"]: q.trim(), kind, pinned };
}

export function Entries() {
  const { params } = route.use();
  const query = { namespace: useScope().namespace, ...filtersOf(params) };
  const answer = useLive("entries", { ...query, limit: ENTRIES_A_PAGE, after: params.after });
  const { administersAll, administered } = useRights();
  const [purging, setPurging] = useState(false);
  const filters = ["q", "kind", "pinned"].filter((name) => params[name]);
  return html`
    <${PageHead} title="Entries" subtitle="These entries are stored now. The newest come first.">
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
      <${Loaded} answer=${answer}>${({ entries, next }) => html`
        <div>
          ${entries.length > 0
            ? html`<${EntryTable} label="Entries" entries=${entries} />`
            : next
              ? html`<${Nothing} title="No match so far">There is more to search: go to the next page.<//>`
              : html`<${NoResults} title=${filters.length ? "No entry matches" : "Nothing is stored"} filters=${filters} timeless />`}
          <${CursorPager} shown=${entries.length} after=${params.after} next=${next} />
        </div>`}
      <//>
    <//>
    ${purging && html`<${PurgeMatching} initial=${query} onClose=${() => setPurging(false)} />`}`;
}

// A cursor only leads forward, so the way back is remembered. A shared link goes back to the start.
const cameFrom = new Map();

function CursorPager({ shown, after, next }) {
  function onNext() {
    if (next === after) return;
    cameFrom.set(next, after);
    setParams({ after: next });
  }
  return (shown > 0 || after || next) && html`
    <${Pager} summary=${counted(shown, "entry", "entries") + (after || next ? " on this page" : "")}
      onPrevious=${after && (() => setParams({ after: cameFrom.get(after) }))} onNext=${next && onNext} />`;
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
