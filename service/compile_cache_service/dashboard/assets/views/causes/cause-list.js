// Ranked causes, as rows that open or as links to those rows.

import { Icon } from "../../components/icon.js";
import { Layer, Meter, Name, Outcome } from "../../components/marks.js";
import { useKeptPlace } from "../../lib/place.js";
import { count, duration, percent } from "../../lib/format.js";
import { html, useRef } from "../../lib/html.js";
import { describeOutcome } from "../../lib/outcomes.js";
import { link, route, setParams } from "../../lib/route.js";
import { CauseDetails } from "./cause-details.js";
import { headline } from "./wording.js";

/** `total` is the cost of all causes. The first one starts open. */
export function CauseList({ causes, total, withinJob }) {
  useKeptPlace();
  // Kept, so that a refresh that ranks another first does not close what is being read.
  const first = useRef();
  if (!causes.some(({ id }) => id === first.current)) first.current = causes[0]?.id;
  const open = route.use().params.open?.split(",") ?? [first.current];
  function toggle(id) {
    const others = open.filter((each) => each !== id && causes.some((cause) => cause.id === each));
    const ids = open.includes(id) ? others : [...others, id];
    setParams({ open: ids.join() || "none" }, { replace: true });
  }
  return html`
    <ol class="causes">
      ${causes.map((cause) => html`
        <li key=${cause.id}>
          <button class="cause row-link" aria-expanded=${open.includes(cause.id)} onClick=${() => toggle(cause.id)}>
            <${Icon} name="right" /><${Summary} cause=${cause} total=${total} />
          </button>
          ${open.includes(cause.id) && html`<${CauseDetails} cause=${cause} withinJob=${withinJob} />`}
        </li>`)}
    </ol>`;
}

export function CauseLinks({ causes, total }) {
  useKeptPlace();
  return html`
    <ol class="causes">
      ${causes.map((cause) => html`
        <li key=${cause.id}>
          <a class="cause row-link" href=${link("misses", { open: cause.id })}>
            <${Summary} cause=${cause} total=${total} />
          </a>
        </li>`)}
    </ol>`;
}

function Summary({ cause, total }) {
  const share = total ? cause.compile_seconds / total : 0;
  const more = cause.reasons.length - 1;
  const functions = cause.functions.length ? cause.functions : [cause.function];
  return html`
    <span class="cause-text">
      <span class="line headline">
        <${Name} text=${headline(cause)} />
        ${more > 0 && html`<small class="extra">and ${more} more</small>`}
      </span>
      <small class="line">
        <${Outcome} of=${cause} /><${Layer} kind=${cause.kind} />
        <${Name} text=${functions.filter(Boolean).join(", ")} unnamed="" />
        <span class="extra">${cause.events === 1 ? "once" : `${count(cause.events)} times`} in ${cause.namespace}</span>
      </small>
    </span>
    <span class="cause-cost" title="${percent(share)} of the time spent compiling">
      ${duration(cause.compile_seconds)}<${Meter} share=${share} tone=${describeOutcome(cause).tone} />
    </span>`;
}
