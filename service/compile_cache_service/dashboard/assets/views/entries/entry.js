// One entry: its variants, the kernels that it needs, its key's parts and its removals.

import { Card, Facts, Figure, Figures, Nothing, PageHead } from "../../components/layout.js";
import { Loaded } from "../../components/loaded.js";
import { Ago, Badge, Name } from "../../components/marks.js";
import { Parts } from "../../components/parts.js";
import { NumberedPager, Table, usePage } from "../../components/table.js";
import { count, counted, duration, shortKey, size } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { jobLink } from "../../lib/links.js";
import { useLive } from "../../lib/live.js";
import { layerName } from "../../lib/outcomes.js";
import { link, linkBack, route } from "../../lib/route.js";
import { EntryActions } from "./entry-actions.js";
import { EntryTable, Status } from "./entry-table.js";
import { KeyCard } from "./key-card.js";

const NEEDS_A_PAGE = 10;

export function Entry() {
  const { in: namespace, kind, key = "" } = route.use().params;
  const answer = useLive(`entries/${encodeURIComponent(key.trim() || "-")}`, { namespace, kind });
  const { data: entry } = answer;
  return html`
    <${PageHead} title=${entry?.function || shortKey(key)} parent=${{ label: "Entries", href: linkBack("entries") }}
      badges=${entry && html`<${Status} entry=${entry} />`}
      subtitle=${entry && `${layerName(entry.kind)} in ${entry.namespace}`}>
      ${entry && html`<${EntryActions} entry=${entry} />`}
    <//>
    ${answer.error?.status === 404
      ? html`
        <${Card}>
          <${Nothing} title="Nothing is stored under this key">
            Its compile may still be running, or its job may not write to the cache.
            ${namespace && html` A hit may have come from a namespace that this one reads through to:${" "}
              <a href=${link("entries", { namespace: null, by: "key", q: key })}>look in all of them</a>.`}
          <//>
        <//>`
      : html`<${Loaded} answer=${answer}>${(entry) => html`<${Details} entry=${entry} />`}<//>`}`;
}

const Details = ({ entry }) => html`
  ${entry.variants > 0 && html`
    <${Figures}>
      <${Figure} label="Hits" value=${count(entry.hits)}>
        ${entry.used_at && html`<span>last used <${Ago} time=${entry.used_at} /></span>`}
      <//>
      <${Figure} label="Compile time" value=${duration(entry.compile_seconds)}>${entry.variants > 1 ? "of its variants together" : "avoided by each hit"}<//>
      <${Figure} label="Size" value=${size(entry.stored_bytes)}>in ${counted(entry.variants, "variant")}<//>
      <${Figure} label="Needs" value=${counted(entry.needs_count, "entry", "entries")}>
        ${entry.needs_count ? `${size(entry.needs_bytes)}, fetched with it` : "It needs no other entry"}
      <//>
    <//>
    <${Card} title="Variants" note="One key holds several when guards or dependencies differ." flush>
      <ul class="variants">
        ${entry.variant_details.map((variant) => html`
          <${Variant} key=${variant.variant} variant=${variant} namespace=${entry.namespace} />`)}
      </ul>
    <//>`}
  ${entry.needs.length > 0 && html`<${Needs} needs=${entry.needs} />`}
  ${entry.removals.length > 0 && html`
    <${Card} title="Removals" flush>
      <${Table} label="Removals" columns=${REMOVAL_COLUMNS} rows=${entry.removals} rowKey=${(_, index) => index} />
    <//>`}
  <${KeyCard} entry=${entry} />`;

const REMOVAL_COLUMNS = [
  { label: "What", cell: ({ cause }) => html`<${Badge} tone=${cause === "quarantined" ? "error" : "plain"}>${cause}<//>` },
  { label: "Why", kind: "main", cell: ({ reason }) => html`<${Name} text=${reason} unnamed="" />` },
  { label: "By", kind: "extra", cell: ({ by }) => html`<${Name} text=${by} unnamed="" />` },
  { label: "When", kind: "number muted", cell: ({ at }) => html`<${Ago} time=${at} />` },
];

function Variant({ variant, namespace }) {
  const { job, rank, host, torch_version } = variant.source;
  const dependencies = Object.entries(variant.dependencies);
  return html`
    <li class="stack">
      <${Facts} items=${[
        ["Variant", html`<span class="mono" title=${variant.variant}>${shortKey(variant.variant)}</span>`],
        ["Stored", html`<${Ago} time=${variant.stored_at} />, ${size(variant.stored_bytes)}`],
        ["Compile time", duration(variant.compile_seconds)],
        ["Job", job && html`<a href=${jobLink({ namespace, job })}><${Name} text=${job} /></a>`],
        ["Rank", html`${rank}${host && html` on <bdi>${host}</bdi>`}`],
        ["Torch", torch_version && html`<${Name} text=${torch_version} />`],
        ["Writer", variant.writer && html`<a href=${link("entries", { by: "writer", q: variant.writer })}><${Name} text=${variant.writer} /></a>`],
      ]} />
      ${dependencies.length > 0 && html`
        <details>
          <summary>${counted(dependencies.length, "dependency", "dependencies")}, checked before each hit</summary>
          ${dependencies.map(([name, parts]) => html`
            <h3><bdi>${name}</bdi></h3><${Parts} label=${name} parts=${parts} />`)}
        </details>`}
    </li>`;
}

function Needs({ needs }) {
  const page = usePage(NEEDS_A_PAGE, "needs");
  return html`
    <${Card} title="Kernels and graphs that it needs" flush>
      <${EntryTable} label="Needs" entries=${needs.slice(page.offset, page.offset + page.limit)}
        columns=${["function", "key", "size", "compile", "hits"]} />
      ${needs.length > page.limit && html`<${NumberedPager} page=${page} total=${needs.length} noun="item" param="needs" />`}
    <//>`;
}
