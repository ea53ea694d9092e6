// The named parts of a key.

import { html } from "../lib/html.js";

// As in protocol/parts.py: a value that cannot or must not be shown is a digest behind this.
const OPAQUE = "#";

export const isOpaque = (value) => value.startsWith(OPAQUE);

export function PartValue({ value }) {
  if (value === null) return html`<i class="muted">unset</i>`;
  if (!isOpaque(value)) return html`<bdi class="mono">${value}</bdi>`;
  return html`<span class="muted" title="Only a digest of this value is kept">digest <bdi class="mono">${value.slice(1, 13)}</bdi></span>`;
}

export const Parts = ({ label, parts }) => html`
  <div class="table-frame framed">
    <table class="parts" aria-label=${label}>
      <tbody>
        ${Object.entries(parts).map(([subject, value]) => html`
          <tr key=${subject}><th scope="row"><bdi>${subject}</bdi></th><td><${PartValue} value=${value} /></td></tr>`)}
      </tbody>
    </table>
  </div>`;
