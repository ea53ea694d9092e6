// An entry's key and its parts, of which a graph has hundreds.

import { Command, Search } from "../../components/controls.js";
import { Card } from "../../components/layout.js";
import { Parts } from "../../components/parts.js";
import { NumberedPager, usePage } from "../../components/table.js";
import { html } from "../../lib/html.js";
import { route } from "../../lib/route.js";

const PARTS_A_PAGE = 15;

export function KeyCard({ entry }) {
  const page = usePage(PARTS_A_PAGE);
  const wanted = route.use().params.q?.trim().toLowerCase() ?? "";
  const all = Object.entries(entry.parts);
  const found = all.filter((part) => part.join(" ").toLowerCase().includes(wanted));
  const shown = found.slice(page.offset, page.offset + page.limit);
  const many = all.length > page.limit;
  return html`
    <${Card} title="Key" note="A lookup hits only if every part is the same."
      actions=${many && html`<${Search} label="Search the parts" />`} flush>
      <div class="card-body stack key">
        <${Command} text=${entry.key} />
        ${shown.length > 0 && html`<${Parts} label="Key parts" parts=${Object.fromEntries(shown)} />`}
      </div>
      ${many && html`<${NumberedPager} page=${page} total=${found.length} noun="part" />`}
    <//>`;
}
