// The keyboard shortcuts, and the dialog that lists them.

import { Button } from "../components/controls.js";
import { Dialog } from "../components/dialog.js";
import { html, useState } from "../lib/html.js";
import { refresh } from "../lib/live.js";
import { link } from "../lib/route.js";
import { focusRow, useShortcuts } from "../lib/shortcuts.js";
import { switchTheme } from "../lib/theme.js";

export function Keyboard({ sections }) {
  const [listed, setListed] = useState(false);
  const shortcuts = [
    ...sections.map(({ label, path }, index) => (
      { key: String(index + 1), label, run: () => location.assign(link(path)) }
    )),
    { key: "/", label: "Search", run: () => document.querySelector(".search input")?.focus() },
    { key: "j", label: "Next row", run: () => focusRow(1) },
    { key: "k", label: "Previous row", run: () => focusRow(-1) },
    { key: "r", label: "Refresh now", run: refresh },
    { key: "t", label: "Light or dark", run: switchTheme },
    { key: "?", label: "This list", run: () => setListed(true) },
  ];
  useShortcuts(shortcuts);
  return html`
    <${Button} class="button quiet extra" icon="keyboard" aria-label="Keyboard shortcuts"
      title="Keyboard shortcuts" onClick=${() => setListed(true)} />
    ${listed && html`
      <${Dialog} title="Keyboard shortcuts" onClose=${() => setListed(false)}>
        <dl class="shortcuts">
          ${shortcuts.map(({ key, label }) => html`<div><dt>${label}</dt><dd><kbd>${key}</kbd></dd></div>`)}
        </dl>
      <//>`}`;
}
