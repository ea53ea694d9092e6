// The view and its filters, kept in the address's fragment: #/jobs?namespace=ci&q=llama

import { shared } from "./shared.js";
import "./token.js"; // which first takes a token out of the fragment

// These follow the user from view to view.
const SCOPE = ["namespace", "since"];

function parse() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*?)\/?(?:\?(.*))?$/s);
  return { view: view.toLowerCase(), params: Object.fromEntries(new URLSearchParams(query)) };
}

export const route = shared(parse());
addEventListener("hashchange", () => route.set(parse()));

// Each list's filters and page as the user left them.
const lastSeen = new Map();
route.follow(({ view, params }) => lastSeen.set(view, params));

/** The way back to a list. */
export const linkBack = (view) => link(view, lastSeen.get(view));

export function queryString(params) {
  const given = Object.entries(params).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** The address of another view, in the same namespace and time range. */
export function link(view, params = {}) {
  const scope = SCOPE.map((name) => [name, route.get().params[name]]);
  return `#/${view}${queryString({ ...Object.fromEntries(scope), ...params })}`;
}

/** The address of this view with some filters changed. */
export function linkWith(changes) {
  // Not from `route`, which learns of a followed link a moment later.
  const { view, params } = parse();
  return `#/${view}${queryString({ ...params, ...changes })}`;
}

/** With `replace`, Back skips the change, as it should for each letter of a search. */
export function setParams(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", linkWith(changes));
  route.set(parse());
}
