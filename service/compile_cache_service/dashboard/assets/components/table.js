import { useKeptFocus } from "../lib/focus.js";
import { count } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Button } from "./controls.js";
import { Icon } from "./icon.js";

/**
 * A column is `{label, cell(row), kind}`. Its `kind` holds any of: "main", the one that takes the
 * spare width; "number"; and "extra" or "wide", which a narrow or a middling screen leaves out.
 */
export function Table({ label, columns, rows, rowKey, rowTone }) {
  useKeptFocus();
  return html`
    <div class="table-frame">
      <table aria-label=${label}>
        <thead>
          <tr>${columns.map(({ label, kind, hint }) => html`
            <th scope="col" class=${kind} title=${hint}>${label}</th>`)}</tr>
        </thead>
        <tbody>
          ${rows.map((row, index) => html`
            <tr key=${rowKey(row, index)} class=${rowTone?.(row)} onClick=${followRowLink}>
              ${columns.map(({ cell, kind }) => html`<td class=${kind}>${cell(row)}</td>`)}
            </tr>`)}
        </tbody>
      </table>
    </div>`;
}

function followRowLink({ target, currentTarget }) {
  if (target.closest("a, button") || !getSelection().isCollapsed) return;
  currentTarget.querySelector("a.row-link")?.click();
}

/** A count that recedes when it is zero, so that the eye finds the others. */
export const Count = ({ value }) => html`<span class=${value ? "" : "faint"}>${count(value)}</span>`;

export const Pager = ({ summary, onPrevious, onNext }) => html`
  <nav class="pager" aria-label="Pages">
    <span class="muted">${summary}</span>
    ${(onPrevious || onNext) && html`
      <div class="row">
        <${Button} icon="left" unavailable=${!onPrevious} onClick=${onPrevious}>Previous<//>
        <${Button} unavailable=${!onNext} onClick=${onNext}>Next<${Icon} name="right" /><//>
      </div>`}
  </nav>`;
