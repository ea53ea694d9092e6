// The namespace and time range that the views cover.

import { route } from "./route.js";

const HOUR = 3600;
const DAY = 24 * HOUR;

export const DEFAULT_RANGE = "24h";
export const RANGES = [
  { name: "1h", label: "Last hour", seconds: HOUR },
  { name: "6h", label: "Last 6 hours", seconds: 6 * HOUR },
  { name: "24h", label: "Last 24 hours", seconds: DAY },
  { name: "7d", label: "Last 7 days", seconds: 7 * DAY },
  { name: "30d", label: "Last 30 days", seconds: 30 * DAY },
  { name: "all", label: "All time" },
];

const named = (name) => RANGES.find((range) => range.name === name?.trim().toLowerCase());

/** `query` is the two of them as the service's routes take them. */
export function useScope() {
  const { params } = route.use();
  const namespace = params.namespace?.trim().toLowerCase() ?? "";
  const range = named(params.since) ?? named(DEFAULT_RANGE);
  return { namespace, range, query: { namespace, since: range.seconds } };
}
