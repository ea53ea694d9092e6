import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { link, linkWith } from "../lib/route.js";
import { useScope } from "../lib/scope.js";
import { FIRST_PAGE } from "./controls.js";
import { Nothing } from "./layout.js";

/** An empty list, with the likeliest way to fill it. `filters` names those in force. */
export function NoResults({ title, filters = [], timeless }) {
  const { namespace, range } = useScope();
  const { data } = useLive("overview", { namespace, since: 60 });
  const cleared = Object.fromEntries(filters.map((name) => [name, null]));
  return html`
    <${Nothing} title=${title}>
      <span class="row">
        ${data?.available && !data.has_data
          ? html`<a href=${link("")}>Connect a job</a>`
          : html`
            ${filters.length > 0 && html`<a href=${linkWith({ ...cleared, ...FIRST_PAGE })}>Clear the filters</a>`}
            ${!timeless && range.seconds && html`<a href=${linkWith({ since: "all", ...FIRST_PAGE })}>Look at all time</a>`}`}
      </span>
    <//>`;
}
