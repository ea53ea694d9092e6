// The choice of namespace and time range, at the head of a view.

import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { useRights } from "../lib/rights.js";
import { setParams } from "../lib/route.js";
import { DEFAULT_RANGE, RANGES, useScope } from "../lib/scope.js";
import { FIRST_PAGE, Select } from "./controls.js";

const NAMESPACES_REFRESH_MS = 60_000;

/** Those that hold or did anything, and those that the token names. */
export function useNamespaces() {
  const { data } = useLive("stats", {}, NAMESPACES_REFRESH_MS);
  return [...new Set([...Object.keys(data?.namespaces ?? {}), ...useRights().named])].sort();
}

export const NamespaceFilter = () => html`
  <${Select} label="Namespace" value=${useScope().namespace}
    options=${[["", "All namespaces"], ...useNamespaces().map((name) => [name, name])]}
    onChange=${(namespace) => setParams({ namespace, ...FIRST_PAGE })} />`;

export const RangeFilter = () => html`
  <${Select} label="Time range" value=${useScope().range.name}
    options=${RANGES.map(({ name, label }) => [name, label])}
    onChange=${(name) => setParams({ since: name === DEFAULT_RANGE ? null : name, ...FIRST_PAGE })} />`;
