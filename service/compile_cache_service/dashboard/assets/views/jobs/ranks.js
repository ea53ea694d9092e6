// A run's ranks: a square for each, and a table that starts with those that stand out.

import { CsvButton } from "../../components/controls.js";
import { Card } from "../../components/layout.js";
import { Avoided, Badge, Legend, Name } from "../../components/marks.js";
import { Count, NumberedPager, Seconds, Table, usePage } from "../../components/table.js";
import { getFile } from "../../lib/api.js";
import { duration } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { lookups } from "../../lib/outcomes.js";
import { linkWith } from "../../lib/route.js";

const RANKS_A_PAGE = 8;
// With more ranks than this, a square stands for several.
const MOST_SQUARES = 2048;

// The gravest first.
const STATES = [
  { label: "Disagrees", tone: "error", holds: (rank) => rank.disagrees },
  { label: "Compiled something", tone: "miss", holds: (rank) => lookups(rank) > rank.hits + rank.local_hits },
  { label: "Only hit", tone: "hit", holds: () => true },
];

const showTimeline = () => document.querySelector("section[aria-label=Timeline]").scrollIntoView({ block: "nearest" });

const COLUMNS = [
  {
    label: "Rank",
    cell: ({ rank }) => html`<a class="row-link" href=${linkWith({ rank, page: null })} onClick=${showTimeline}
      aria-label="Show the timeline of rank ${rank}">${rank}</a>`,
  },
  {
    label: "Host",
    kind: "main",
    cell: (rank) => html`
      <span class="line wrapping">
        <${Name} text=${rank.host} unnamed="unknown" />${rank.disagrees && html`<${Badge} tone="error">disagrees<//>`}
      </span>`,
  },
  { label: "Avoided", hint: "The share of compile time avoided", kind: "number", cell: (rank) => html`<${Avoided} counts=${rank} />` },
  { label: "Misses", kind: "number extra", cell: (rank) => html`<${Count} value=${rank.misses} />` },
  { label: "Bypasses", kind: "number wide", cell: (rank) => html`<${Count} value=${rank.bypasses} />` },
  { label: "Errors", kind: "number wide", cell: (rank) => html`<${Count} value=${rank.errors} />` },
  { label: "Timeouts", kind: "number wide", cell: (rank) => html`<${Count} value=${rank.timeouts} />` },
  { label: "Compiling", kind: "number", cell: (rank) => html`<${Seconds} value=${rank.compile_seconds} />` },
  { label: "Waiting", kind: "number extra", cell: (rank) => html`<${Seconds} value=${rank.waited_seconds} />` },
  { label: "Saved", kind: "number extra", cell: (rank) => html`<${Seconds} value=${rank.saved_seconds} />` },
];

export function Ranks({ job }) {
  const page = usePage(RANKS_A_PAGE, "ranks");
  const ordered = job.ranks.toSorted((a, b) => b.disagrees - a.disagrees || a.rank - b.rank);
  const query = { namespace: job.namespace, job: job.job, run: job.run };
  const many = ordered.length > page.limit;
  return html`
    <${Card} title="Ranks" actions=${html`<${CsvButton} name="ranks" file=${() => getFile("ranks.csv", query)} />`} flush>
      ${many && html`<${Squares} ranks=${job.ranks} />`}
      <${Table} label="Ranks" columns=${COLUMNS} rows=${ordered.slice(page.offset, page.offset + page.limit)}
        rowKey=${({ rank }) => rank} rowTone=${(rank) => (rank.disagrees ? "flagged" : "")} />
      ${many && html`<${NumberedPager} page=${page} total=${ordered.length} noun="rank" param="ranks" />`}
    <//>`;
}

/** The table says all that the squares do, so they are no stops for a keyboard or a screen reader. */
function Squares({ ranks }) {
  const each = Math.ceil(ranks.length / MOST_SQUARES);
  const squares = Array.from({ length: Math.ceil(ranks.length / each) }, (_, index) => {
    const members = ranks.slice(index * each, (index + 1) * each);
    const state = STATES.find(({ holds }) => members.some(holds));
    const { rank, host, compile_seconds } = members.find(state.holds);
    return html`<a class=${state.tone} tabindex="-1" href=${linkWith({ rank, page: null })} onClick=${showTimeline}
      title="Rank ${rank} on ${host}: ${duration(compile_seconds)} compiling" />`;
  });
  return html`
    <div class="rank-map" aria-hidden="true">
      <div class="squares ${squares.length > 256 ? "dense" : ""}">${squares}</div>
      <${Legend} items=${STATES.toReversed()} />
    </div>`;
}
