// The key parts that differ, side by side.

import { PartValue, isOpaque } from "../../components/parts.js";
import { html } from "../../lib/html.js";

export const Difference = ({ differences, cached }) => html`
  <div class="table-frame framed">
    <table class="difference" aria-label="Key parts that differ">
      <thead>
        <tr><th scope="col">Key part</th><th scope="col">In the cache ${cached}</th><th scope="col">Asked for</th></tr>
      </thead>
      <tbody>
        ${differences.map(({ subject, before, now }) => html`
          <tr key=${subject}>
            <th scope="row"><bdi>${subject}</bdi></th>
            <td class="before plain"><${Side} value=${before} other=${now} /></td>
            <td class="now miss"><${Side} value=${now} other=${before} /></td>
          </tr>`)}
      </tbody>
    </table>
  </div>`;

const words = (text) => text.match(/\w+|\W/gu) ?? [];

/** Marks what is left once the words that both sides start and end with are set aside. */
function Side({ value, other }) {
  if (value === null || isOpaque(value)) return html`<${PartValue} value=${value} />`;
  const [ours, theirs] = [words(value), words(other ?? "")];
  const shorter = Math.min(ours.length, theirs.length);
  let start = 0;
  while (start < shorter && ours[start] === theirs[start]) start++;
  let fromEnd = 0;
  while (start + fromEnd < shorter && ours.at(-1 - fromEnd) === theirs.at(-1 - fromEnd)) fromEnd++;
  const end = ours.length - fromEnd;
  const text = (from, to) => ours.slice(from, to).join("");
  return html`<bdi class="mono">${text(0, start)}${start < end && html`<mark>${text(start, end)}</mark>`}${text(end)}</bdi>`;
}
