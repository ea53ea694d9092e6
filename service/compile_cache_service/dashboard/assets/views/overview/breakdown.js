// The same counts by layer, namespace or torch version.

import { CsvButton, Tabs } from "../../components/controls.js";
import { Card } from "../../components/layout.js";
import { HitRate, Layer, Name } from "../../components/marks.js";
import { Count, Table } from "../../components/table.js";
import { getFile } from "../../lib/api.js";
import { NONE, duration, size } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { LAYERS, lookups } from "../../lib/outcomes.js";
import { link, linkWith, route } from "../../lib/route.js";
import { useScope } from "../../lib/scope.js";

const GROUPINGS = [
  {
    param: "",
    by: "kind",
    field: "kinds",
    label: "Layer",
    name: (kind) => html`
      <span class="line">
        <a class="row-link" href=${link("entries", { kind })}><${Name} text=${LAYERS.get(kind) ?? kind} /></a>
        <${Layer} kind=${kind} />
      </span>`,
  },
  {
    param: "namespace",
    by: "namespace",
    field: "namespaces",
    label: "Namespace",
    name: (namespace) => html`<a class="row-link" href=${linkWith({ namespace })}><${Name} text=${namespace} /></a>`,
  },
  {
    param: "torch",
    by: "torch_version",
    field: "torch_versions",
    label: "Torch version",
    name: (version) => html`<b><${Name} text=${version} unnamed="unknown" /></b>`,
  },
];

const counter = (label, field, kind) => (
  { label, kind: `number ${kind}`, cell: (row) => html`<${Count} value=${row[field]} />` }
);
const COLUMNS = [
  { label: "Hit rate", kind: "number", cell: (row) => html`<${HitRate} counts=${row} />` },
  counter("Hits", "hits", "extra"),
  counter("Local", "local_hits", "wide"),
  counter("Misses", "misses", "extra"),
  counter("Bypasses", "bypasses", "wide"),
  counter("Errors", "errors", "wide"),
  counter("Timeouts", "timeouts", "wide"),
  { label: "Saved", kind: "number", cell: (row) => duration(row.saved_seconds) },
  { label: "p95", hint: "Lookup latency", kind: "number wide", cell: (row) => duration(row.latency?.p95) },
  { label: "Stored", kind: "number extra", cell: stored },
];

function stored({ stored_bytes: bytes, max_bytes: limit }) {
  if (limit) return html`${size(bytes)} <span class="muted">of ${size(limit)}</span>`;
  return bytes ? size(bytes) : NONE;
}

export function Breakdown({ overview }) {
  const { query } = useScope();
  const chosen = route.use().params.by;
  const { by, field, label, name } = GROUPINGS.find(({ param }) => param === chosen) ?? GROUPINGS[0];
  const rows = Object.entries(overview[field])
    .map(([group, counts]) => ({ group, ...counts }))
    .sort((a, b) => b.saved_seconds - a.saved_seconds || lookups(b) - lookups(a));
  const actions = html`
    <${Tabs} label="Group by" param="by" options=${GROUPINGS.map(({ param, label }) => [param, label])} />
    <${CsvButton} name="stats" file=${() => getFile("stats.csv", { ...query, by })} />`;
  return html`
    <${Card} title="Breakdown" actions=${actions} flush>
      <${Table} label="Counts by ${label.toLowerCase()}" rows=${rows} rowKey=${(row) => row.group}
        columns=${[{ label, kind: "main", cell: (row) => name(row.group) }, ...COLUMNS]} />
    <//>`;
}
