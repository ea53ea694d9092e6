// The frames that views are built from.

import { counted, duration } from "../lib/format.js";
import { html, useEffect } from "../lib/html.js";
import { Icon } from "./icon.js";

export function PageHead({ title, parent, subtitle, badges, children }) {
  useEffect(() => void (document.title = `${title} · Compile cache`), [title]);
  return html`
    <div class="page-head">
      <div class="page-title">
        ${parent && html`<a class="back" href=${parent.href}><${Icon} name="left" />${parent.label}</a>`}
        <div class="row"><h1><bdi>${title}</bdi></h1>${badges}</div>
        ${subtitle && html`<div class="muted">${subtitle}</div>`}
      </div>
      <div class="row">${children}</div>
    </div>`;
}

/** With `flush`, the content reaches the card's edges, as a table should. */
export const Card = ({ title, note, actions, flush, children }) => html`
  <section class="card" aria-label=${title}>
    ${title && html`
      <header>
        <div><h2>${title}</h2>${note && html`<p class="muted">${note}</p>`}</div>
        <div class="row">${actions}</div>
      </header>`}
    <div class=${flush ? "" : "card-body"}>${children}</div>
  </section>`;

export const Figures = ({ children }) => html`<dl class="figures">${children}</dl>`;

export const Figure = ({ label, value, hint, children }) => html`
  <div class="figure">
    <dt title=${hint}>${label}</dt>
    <dd class="figure-value">${value}</dd>
    <dd class="figure-note">${children}</dd>
  </div>`;

/** `items` are pairs of a label and a value. Those with no value are left out. */
export const Facts = ({ items }) => html`
  <dl class="facts">
    ${items.filter(([, value]) => value).map(([label, value]) => html`
      <div key=${label}><dt>${label}</dt><dd>${value}</dd></div>`)}
  </dl>`;

export const Notice = ({ tone = "error", role, children }) => html`
  <div class="notice ${tone}" role=${role}>
    <${Icon} name=${tone === "hit" ? "check" : "alert"} />
    <div>${children}</div>
  </div>`;

/** `seconds` is set when the chosen range goes further back than the server keeps `what`. */
export const KeptFor = ({ seconds, what }) => seconds && html`
  <${Notice} tone="accent">
    ${what} are kept for only ${seconds < 86400 ? duration(seconds) : counted(Math.round(seconds / 86400), "day")}, so older ones are not shown.
  <//>`;

export const Nothing = ({ title, children }) => html`
  <div class="nothing"><strong>${title}</strong><p class="muted">${children}</p></div>`;
