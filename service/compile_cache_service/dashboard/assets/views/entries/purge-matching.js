// A purge of whatever matches some filters.

import { Select } from "../../components/controls.js";
import { Dialog } from "../../components/dialog.js";
import { Notice } from "../../components/layout.js";
import { useNamespaces } from "../../components/scope-filters.js";
import { html, useState } from "../../lib/html.js";
import { LAYERS } from "../../lib/outcomes.js";
import { useRights } from "../../lib/rights.js";
import { Purge } from "./purge.js";

const DAY = 86400;
const AGES = [["", "Any time"], ...[1, 7, 30, 90].map((days) => [String(days * DAY), `Over ${days} day${days > 1 ? "s" : ""} ago`])];

/** `initial` is the list's own query, which the form starts from. */
export function PurgeMatching({ initial, onClose }) {
  const { administersAll, administered, administers } = useRights();
  const [form, setForm] = useState({
    namespace: administers(initial.namespace) ? initial.namespace : administered[0],
    kind: initial.kind ?? "",
    age: "",
    key: initial.key ?? "",
    job: initial.job ?? "",
    writer: initial.writer ?? "",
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
  return html`
    <${Dialog} title="Purge entries" onClose=${onClose}>
      ${(initial.search || initial.function || initial.pinned) && html`
        <${Notice} tone="miss">A purge ignores the list's search and its pin filter. Only the filters below apply.<//>`}
      <fieldset class="form" disabled=${locked}>
        ${choice("namespace", "Namespace", administersAll ? [["", "All"], ...namespaces] : namespaces)}
        ${choice("kind", "Layer", [["", "All"], ...LAYERS])}
        ${choice("age", "Stored", AGES)}
        ${text("torch_version", "Torch version")}${text("job", "Job")}${text("writer", "Writer")}
        ${initial.key && text("key", "Key")}
      </fieldset>
      <${Purge} key=${JSON.stringify(filters)} onStart=${() => setLocked(true)}
        filters=${Object.keys(filters).length ? filters : null} />
    <//>`;
}
