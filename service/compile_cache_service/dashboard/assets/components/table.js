import { useKeptPlace } from "../lib/place.js";
import { count, counted, duration } from "../lib/format.js";
import { html } from "../lib/html.js";
import { route, setParams } from "../lib/route.js";
import { Button, FIRST_PAGE } from "./controls.js";
import { Icon } from "./icon.js";

/**
 * A column is `{label, cell(row), kind}`. Its `kind` holds any of: "main", the one that takes the
 * spare width; "number"; and "extra" or "wide", which a narrow or a middling screen leaves out.
 * Given an `order`, such as "-size", a column with a `sort` can be chosen for the address's `sort`.
 */
export function Table({ label, columns, rows, rowKey, rowTone, order }) {
  useKeptPlace();
  return html`
    <div class="table-frame">
      <table aria-label=${label}>
        <thead>
          <tr>${columns.map((column) => html`<${Heading} ...${column} order=${order} />`)}</tr>
        </thead>
        <tbody>
          ${rows.map((row, index) => html`
            <tr key=${rowKey(row, index)} class=${rowTone?.(row)} onClick=${followRowLink}>
              ${columns.map(({ cell, kind }) => html`<td class=${kind}>${cell(row)}</td>`)}
            </tr>`)}
        </tbody>
      </table>
    </div>`;
}

function Heading({ label, kind, hint, sort, order }) {
  if (!(order && sort)) return html`<th scope="col" class=${kind} title=${hint}>${label}</th>`;
  const direction = { [sort]: "ascending", [`-${sort}`]: "descending" }[order];
  const descends = direction ? direction === "ascending" : kind.includes("number");
  return html`
    <th scope="col" class=${kind} title=${hint} aria-sort=${direction}>
      <button class="sort" onClick=${() => setParams({ sort: descends ? `-${sort}` : sort, ...FIRST_PAGE })}>${label}</button>
    </th>`;
}

function followRowLink({ target, currentTarget }) {
  if (target.closest("a, button") || !getSelection().isCollapsed) return;
  currentTarget.querySelector("a.row-link")?.click();
}

/** A count that recedes when it is zero, so that the eye finds the others. */
export const Count = ({ value }) => html`<span class=${value ? "" : "faint"}>${count(value)}</span>`;

export const Seconds = ({ value }) => html`<span class=${value ? "" : "faint"}>${duration(value)}</span>`;

export const Pager = ({ summary, onPrevious, onNext }) => html`
  <nav class="pager" aria-label="Pages">
    <span class="muted">${summary}</span>
    ${(onPrevious || onNext) && html`
      <div class="row">
        <${Button} icon="left" unavailable=${!onPrevious} onClick=${onPrevious}>Previous<//>
        <${Button} unavailable=${!onNext} onClick=${onNext}>Next<${Icon} name="right" /><//>
      </div>`}
  </nav>`;

/** The `limit` and `offset` of the page that the address names. */
export function usePage(limit, param = "page") {
  const number = Math.max(1, Number.parseInt(route.use().params[param], 10) || 1);
  return { limit, offset: (number - 1) * limit };
}

export function NumberedPager({ page: { limit, offset }, total, noun, nouns, param = "page" }) {
  const number = offset / limit + 1;
  const last = Math.max(1, Math.ceil(total / limit));
  const goTo = (wanted) => () => setParams({ [param]: wanted > 1 ? wanted : null });
  const part = last > 1 && number <= last;
  const shown = part ? `${count(offset + 1)}–${count(Math.min(offset + limit, total))} of ` : "";
  return html`<${Pager} summary=${shown + counted(total, noun, nouns)}
    onPrevious=${number > 1 && goTo(Math.min(number - 1, last))}
    onNext=${number < last && goTo(number + 1)} />`;
}
