import { Unreachable } from "../lib/api.js";
import { sentence } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Notice } from "./layout.js";

/** Gives the data of a `useLive` answer to its child, a function, or says why there is none. */
export function Loaded({ answer: { data, error, stale }, children: show }) {
  // The shell says so when the server is unreachable.
  const refused = error && !(error instanceof Unreachable);
  return html`
    <div class="stack loaded" aria-busy=${stale}>
      ${refused && html`<${Notice} role="alert">${sentence(error.message)}.<//>`}
      ${data ? show(data) : !refused && html`<div class="skeleton" role="img" aria-label="Loading" />`}
    </div>`;
}
