// Inputs and buttons. Filters read and write the address, so that a view can be shared.

import { html, useEffect, useRef, useState } from "../lib/html.js";
import { useProblem } from "../lib/live.js";
import { route, setParams } from "../lib/route.js";
import { Icon } from "./icon.js";

const TYPING_PAUSE_MS = 200;
// A new filter starts again from the first page.
export const FIRST_PAGE = { page: null };

/** `options` are pairs of a value and its label. */
export function Select({ label, value, options, onChange }) {
  const all = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  return html`
    <select aria-label=${label} value=${value} onChange=${(event) => onChange(event.target.value)}>
      ${all.map(([each, text]) => html`<option key=${each} value=${each}>${text}</option>`)}
    </select>`;
}

export const Filter = ({ param, ...rest }) => html`
  <${Select} ...${rest} value=${route.use().params[param] ?? ""}
    onChange=${(value) => setParams({ [param]: value, ...FIRST_PAGE })} />`;

export function Tabs({ label, param, options }) {
  const chosen = route.use().params[param] ?? "";
  return html`
    <div class="tabs" role="group" aria-label=${label}>
      ${options.map(([value, text]) => html`
        <button key=${value} aria-pressed=${value === chosen}
          onClick=${() => setParams({ [param]: value, ...FIRST_PAGE })}>${text}</button>`)}
    </div>`;
}

export function Search({ label }) {
  const applied = route.use().params.q ?? "";
  const [typed, setTyped] = useState(applied);
  const timer = useRef();
  useEffect(() => {
    if (!timer.current) setTyped(applied);
  }, [applied]);
  useEffect(() => () => clearTimeout(timer.current), []);

  function onInput({ target: { value } }) {
    setTyped(value);
    clearTimeout(timer.current);
    timer.current = setTimeout(() => {
      timer.current = null;
      setParams({ q: value, ...FIRST_PAGE }, { replace: true });
    }, TYPING_PAUSE_MS);
  }
  return html`
    <label class="search">
      <${Icon} name="search" />
      <input type="search" aria-label=${label} placeholder=${label} spellcheck=${false}
        value=${typed} onInput=${onInput} />
      <kbd aria-hidden="true">/</kbd>
    </label>`;
}

/** A button that is unavailable keeps the focus, which a `disabled` one would drop. */
export const Button = ({ icon, unavailable, onClick, children, ...rest }) => html`
  <button type="button" class="button" ...${rest} aria-disabled=${Boolean(unavailable)}
    onClick=${unavailable ? (event) => event.preventDefault() : onClick}>
    ${icon && html`<${Icon} name=${icon} />`}${children}
  </button>`;

/** `file` is a function that promises a Blob. A plain link would not carry the token. */
export function CsvButton({ name, file, unavailable }) {
  const [busy, setBusy] = useState(false);
  const [error, setError] = useProblem();
  async function save() {
    setBusy(true);
    setError();
    try {
      const href = URL.createObjectURL(await file());
      Object.assign(document.createElement("a"), { href, download: `${name}.csv` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      setError(error);
    }
    setBusy(false);
  }
  return html`
    ${error && html`<span class="text error" role="alert">No export: ${error.message}</span>`}
    <${Button} icon="download" aria-label="Export ${name} as CSV" onClick=${save}
      unavailable=${unavailable || busy}>CSV<//>`;
}

export function Command({ text }) {
  const [copied, setCopied] = useState(false);
  const code = useRef();
  async function copy() {
    getSelection().selectAllChildren(code.current);
    // Browsers offer the clipboard only over HTTPS and on loopback. The text is selected anyway.
    if (!navigator.clipboard) return;
    await navigator.clipboard.writeText(text);
    setCopied(true);
    setTimeout(() => setCopied(false), 1500);
  }
  return html`
    <div class="command">
      <pre><code ref=${code}>${text}</code></pre>
      <${Button} class="button quiet" icon=${copied ? "check" : "copy"} aria-label="Copy" onClick=${copy} />
    </div>`;
}
