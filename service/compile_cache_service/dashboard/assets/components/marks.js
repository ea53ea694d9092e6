// Small signs that stand in a line of text or a table's cell.

import { ago, count, exactMoment, iso, percent } from "../lib/format.js";
import { html } from "../lib/html.js";
import { OUTCOMES, describeOutcome, layerName } from "../lib/outcomes.js";

export const Badge = ({ tone = "plain", title, children }) =>
  html`<span class="badge ${tone}" title=${title}>${children}</span>`;

export function Outcome({ of }) {
  const { label, tone } = describeOutcome(of);
  return html`<${Badge} tone=${tone}>${label}<//>`;
}

export const Layer = ({ kind }) => html`<span class="layer" title=${layerName(kind)}>${kind}</span>`;

/** Users' text, on one line. `bdi` stops it from reversing the text around it. */
export const Name = ({ text, unnamed = "unnamed" }) =>
  text ? html`<bdi class="name" title=${text}>${text}</bdi>` : html`<i class="muted">${unnamed}</i>`;

export const Ago = ({ time }) =>
  html`<time datetime=${iso(time)} title=${exactMoment(time)}>${ago(time)}</time>`;

export const Meter = ({ share, tone = "accent" }) => html`
  <span class="meter" aria-hidden="true">
    <span class=${tone} style=${{ width: `${Math.min(share, 1) * 100}%` }} />
  </span>`;

export function OutcomeBar({ counts }) {
  const seen = OUTCOMES.filter(({ field }) => counts[field]);
  const words = seen.map(({ field, label }) => `${label}: ${count(counts[field])}`).join(", ");
  return html`
    <span class="meter split" role="img" aria-label=${words} title=${words}>
      ${seen.map(({ field, tone }) => html`<span class=${tone} style=${{ flexGrow: counts[field] }} />`)}
    </span>`;
}

export const HitRate = ({ counts }) => html`
  <span class="measured"><${OutcomeBar} counts=${counts} /><span>${percent(counts.hit_rate)}</span></span>`;

export const Avoided = ({ counts }) => html`
  <span class="measured"><${Meter} tone="hit" share=${counts.avoided_share ?? 0} /><span>${percent(counts.avoided_share)}</span></span>`;

export const Legend = ({ items }) => html`
  <ul class="legend">
    ${items.map(({ label, tone, value }) => html`
      <li key=${label}><span class="swatch ${tone}" />${label} ${value && html`<b>${value}</b>`}</li>`)}
  </ul>`;
