// A purge of whatever matches some filters.

import { Select } from "../../components/controls.js";
import { Dialog } from "../../components/dialog.js";
import { Notice } from "../../components/layout.js";
import { useNamespaces } from "../../components/scope-filters.js";
import { get } from "../../lib/api.js";
import { sentence } from "../../lib/format.js";
import { html, useEffect, useState } from "../../lib/html.js";
import { useProblem } from "../../lib/live.js";
import { LAYERS } from "../../lib/outcomes.js";
import { useRights } from "../../lib/rights.js";
import { Purge } from "./purge.js";

const DAY = 86400;
const AGES = [["", "Any time"], ...[1, 7, 30, 90].map((days) => [String(days * DAY), `Over ${days} day${days > 1 ? "s" : ""} ago`])];

// The service purges by filters, so the matches of a search are purged one by one.
const MOST_LISTED = 200;

/** `list` is the list's own query. The purge starts from exactly that, and never from more. */
export function PurgeMatching({ list, onClose }) {
  const isSearch = list.search || list.function || list.job_contains || list.key || list.pinned;
  return html`
    <${Dialog} title="Purge entries" onClose=${onClose}>
      <${isSearch ? Listed : Filtered} list=${list} />
    <//>`;
}

function Listed({ list }) {
  const { administers } = useRights();
  const [found, setFound] = useState();
  const [error, setError] = useProblem(load);
  function load() {
    get("entries", { ...list, sort: "-stored", limit: MOST_LISTED }).then(setFound, setError);
  }
  useEffect(load, []);
  if (error) return html`<${Notice} role="alert">${sentence(error.message)}.<//>`;
  if (!found) return html`<p class="muted">Counting…</p>`;
  const barred = found.entries.find(({ namespace }) => !administers(namespace));
  if (barred) return html`<${NotYours} namespace=${barred.namespace} />`;
  if ((found.total ?? Infinity) > MOST_LISTED) {
    return html`<${Notice} tone="miss">Over ${MOST_LISTED} entries match. To purge so many, list them by an exact job, a writer, a layer or a namespace.<//>`;
  }
  return html`<${Purge} requests=${found.entries.map(({ namespace, kind, key }) => ({ namespace, kind, key }))} />`;
}

const NotYours = ({ namespace }) => html`
  <${Notice} tone="miss">You may not purge in ${namespace || "all namespaces"}. First list a namespace that you administer.<//>`;

function Filtered({ list }) {
  const { administersAll, administers } = useRights();
  const [form, setForm] = useState({
    namespace: list.namespace,
    kind: list.kind ?? "",
    age: "",
    job: list.job ?? "",
    writer: list.writer ?? "",
    torch_version: "",
  });
  const [locked, setLocked] = useState(false);
  const namespaces = useNamespaces().filter(administers).map((name) => [name, name]);

  const set = (name) => (value) => setForm((last) => ({ ...last, [name]: value }));
  const choice = (name, label, options) => html`
    <label>${label}<${Select} label=${label} value=${form[name]} options=${options} onChange=${set(name)} /></label>`;
  const text = (name, label) => html`
    <label>${label}<input value=${form[name]} placeholder="Any" spellcheck=${false}
      onInput=${(event) => set(name)(event.target.value)} /></label>`;

  const { age, ...texts } = form;
  const given = Object.entries(texts).map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
  const filters = Object.fromEntries(age ? [...given, ["older_than_seconds", Number(age)]] : given);
  if (!administers(list.namespace)) return html`<${NotYours} namespace=${list.namespace} />`;
  return html`
    <fieldset class="form" disabled=${locked}>
      ${choice("namespace", "Namespace", administersAll ? [["", "All"], ...namespaces] : namespaces)}
      ${choice("kind", "Layer", [["", "All"], ...LAYERS])}
      ${choice("age", "Stored", AGES)}
      ${text("torch_version", "Torch version")}${text("job", "Job")}${text("writer", "Writer")}
    </fieldset>
    <${Purge} key=${JSON.stringify(filters)} onStart=${() => setLocked(true)}
      requests=${Object.keys(filters).length ? [filters] : null} />`;
}
