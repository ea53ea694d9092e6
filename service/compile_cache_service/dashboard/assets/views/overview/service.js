// How the service itself is doing.

import { Card, Notice } from "../../components/layout.js";
import { Badge } from "../../components/marks.js";
import { NONE, count, counted, duration, size } from "../../lib/format.js";
import { html } from "../../lib/html.js";

const ROLES = { index: "Index", store: "Store" };

export const Unhealthy = ({ health }) =>
  health.filter(({ ok, detail }) => !ok || detail).map(({ role, name, ok, detail }) => html`
    <${Notice} key=${role} role="alert" tone=${ok ? "miss" : "error"}>
      <b>The ${role}, ${name}, ${ok ? "needs attention" : "is down"}.</b>
      ${!ok && (name === "Redis" ? " Jobs are served from the store meanwhile." : " Jobs go on, and compile what they cannot fetch.")}
      <p class="muted">${detail}</p>
    <//>`);

export function Service({ overview }) {
  const { health, latency, evictions, waits } = overview;
  const readings = [
    ...health.map(({ role, name, ok, seconds, detail }) => [
      `${ROLES[role]} (${name})`,
      html`${ok && html`<span class="muted">${duration(seconds)} </span>`}
        <${Badge} tone=${ok ? (detail ? "miss" : "hit") : "error"}>${ok ? (detail ? "see above" : "healthy") : "down"}<//>`,
    ]),
    ["Lookup p50 / p95 / p99", latency ? [latency.p50, latency.p95, latency.p99].map(duration).join(" / ") : NONE],
    ["Served", size(overview.served_bytes)],
    ["Evicted", evictions ? `${counted(evictions, "variant")}, ${size(overview.evicted_bytes)}` : "Nothing"],
    ["Waits for another rank", waits ? `${count(waits)}, ${duration(overview.waited_seconds)} in all` : "None"],
    ["Failed uploads", overview.store_failures ? html`<${Badge} tone="error">${count(overview.store_failures)}<//>` : "None"],
  ];
  return html`
    <${Card} title="Service" flush>
      <dl class="readings">
        ${readings.map(([label, value]) => html`<div key=${label}><dt>${label}</dt><dd>${value}</dd></div>`)}
      </dl>
    <//>`;
}
