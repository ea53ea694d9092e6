import { Icon } from "../../components/icon.js";
import { Ago, Badge, Layer, Name } from "../../components/marks.js";
import { Count, Seconds, Table } from "../../components/table.js";
import { NONE, ago, shortKey, size } from "../../lib/format.js";
import { html } from "../../lib/html.js";
import { entryLink } from "../../lib/links.js";

export const Status = ({ entry }) => html`
  ${entry.pinned && html`<${Badge} tone="accent"><${Icon} name="pin" />pinned<//>`}
  ${entry.status !== "stored" && html`<${Badge} tone=${entry.status === "quarantined" ? "error" : "plain"}>${entry.status}<//>`}`;

const COLUMNS = {
  function: {
    label: "Function",
    sort: "name",
    kind: "main",
    cell: (entry) => html`
      <span class="line">
        <${Layer} kind=${entry.kind} />
        ${entry.is_foreign
          ? html`<${Name} text=${entry.function} /><${Badge} title="Your token may not read this namespace">from ${entry.namespace}<//>`
          : html`<a class="row-link" href=${entryLink(entry)}><${Name} text=${entry.function} /></a>`}
        <${Status} entry=${entry} />
      </span>
      ${entry.job && html`<small class="narrow"><bdi>${entry.job}</bdi>${entry.used_at && ` · ${ago(entry.used_at)}`}</small>`}`,
  },
  key: { label: "Key", kind: "extra mono muted", cell: (entry) => shortKey(entry.key) },
  namespace: { label: "Namespace", kind: "wide", cell: (entry) => html`<${Name} text=${entry.namespace} />` },
  job: { label: "Job", kind: "wide", cell: (entry) => html`<${Name} text=${entry.job} unnamed=${NONE} />` },
  variants: { label: "Variants", sort: "variants", kind: "number wide", cell: (entry) => html`<${Count} value=${entry.variants} />` },
  size: { label: "Size", sort: "size", kind: "number", cell: (entry) => size(entry.stored_bytes) },
  compile: { label: "Compile", sort: "compile", hint: "The compile time that a hit avoids", kind: "number extra", cell: (entry) => html`<${Seconds} value=${entry.compile_seconds} />` },
  hits: { label: "Hits", sort: "hits", kind: "number", cell: (entry) => html`<${Count} value=${entry.hits} />` },
  used: { label: "Last used", sort: "used", kind: "number extra muted", cell: (entry) => (entry.used_at ? html`<${Ago} time=${entry.used_at} />` : NONE) },
};

export const EntryTable = ({ label, entries, order, columns = Object.keys(COLUMNS) }) => html`
  <${Table} label=${label} rows=${entries} order=${order} columns=${columns.map((name) => COLUMNS[name])}
    rowKey=${({ namespace, kind, key }) => `${namespace}/${kind}/${key}`} />`;
