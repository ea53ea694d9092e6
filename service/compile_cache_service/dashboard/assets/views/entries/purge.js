// The body of a purge's dialog: a preview of what would be purged, and only then the button.

import { Button } from "../../components/controls.js";
import { closeDialog } from "../../components/dialog.js";
import { Notice } from "../../components/layout.js";
import { Meter } from "../../components/marks.js";
import { post } from "../../lib/api.js";
import { count, counted, sentence, size } from "../../lib/format.js";
import { html, useEffect, useRef, useState } from "../../lib/html.js";
import { refresh, useProblem } from "../../lib/live.js";
import { EntryTable } from "./entry-table.js";

const TYPING_PAUSE_MS = 250;
const SAMPLE = 20;
const TOTALS = ["entries", "variants", "stored_bytes", "quarantines_lifted", "pinned", "needed_by_pins"];

/** The running totals of a purge, which goes in steps so that no request takes long. */
async function* steps(requests, options) {
  let sum = { ...Object.fromEntries(TOTALS.map((name) => [name, 0])), sample: [] };
  for (const [done, request] of requests.entries()) {
    let after;
    do {
      const step = await post("purge", { ...request, ...options, stepwise: true, after });
      after = step.next;
      const totals = Object.fromEntries(TOTALS.map((name) => [name, sum[name] + (step[name] ?? 0)]));
      const sample = [...sum.sample, ...step.sample].slice(0, SAMPLE);
      sum = { ...totals, sample, progress: (done + step.progress) / requests.length };
      yield sum;
    } while (after);
  }
  yield { ...sum, done: true };
}

/** Give it a new `key` with new `requests`, so that no preview outlives what it was made for. */
export function Purge({ requests, onStart }) {
  const [preview, setPreview] = useState();
  const [purged, setPurged] = useState();
  const recount = () => follow({ dry_run: true }, setPreview);
  // If the server went away during the purge, it finishes that by itself.
  const [error, setError] = useProblem(() => {
    setPurged();
    recount();
  });
  const open = useRef(true);

  async function follow(options, show) {
    setError();
    try {
      for await (const sum of steps(requests, options)) {
        // A purge goes on when its dialog closes; a preview has no one left to see it.
        if (!open.current && options.dry_run) return;
        show(sum);
      }
    } catch (error) {
      setError(error);
    }
  }
  useEffect(() => {
    const timer = requests && setTimeout(recount, TYPING_PAUSE_MS);
    return () => {
      open.current = false;
      clearTimeout(timer);
    };
  }, []);

  async function purge() {
    onStart?.();
    setPurged({ progress: 0 });
    await follow({}, setPurged);
    refresh();
  }
  const ready = preview?.done && preview.entries + preview.quarantines_lifted > 0 && (!purged || error);
  return html`
    <div class="stack" aria-live="polite">
      ${error && html`<${Notice} role="alert">${sentence(error.message)}. ${purged && "It is safe to purge again."}<//>`}
      ${!requests
        ? html`<p class="muted">Choose a filter to see what would be purged.</p>`
        : purged?.done
          ? html`<${Notice} tone="hit"><b>Purged ${amount(purged)}.</b><//>`
          : preview?.done && !purged
            ? html`<${Preview} preview=${preview} />`
            : !error && html`<p class="muted">${purged ? "Purging…" : "Counting…"}</p><${Meter} share=${(purged ?? preview)?.progress ?? 0} />`}
    </div>
    <footer>
      <${Button} onClick=${closeDialog}>${purged ? "Close" : "Cancel"}<//>
      <${Button} class="button primary danger" unavailable=${!ready} onClick=${purge}>
        ${ready && preview.entries ? `Purge ${counted(preview.entries, "entry", "entries")}` : "Purge"}
      <//>
    </footer>`;
}

function amount({ entries, variants, stored_bytes, quarantines_lifted: lifted }) {
  const stored = `${counted(entries, "entry", "entries")} (${counted(variants, "variant")}, ${size(stored_bytes)})`;
  return lifted ? `${stored} and ${counted(lifted, "quarantine")}` : stored;
}

function Preview({ preview }) {
  const { entries, pinned, sample } = preview;
  if (!entries && !preview.quarantines_lifted) return html`<p class="muted">Nothing matches.</p>`;
  return html`
    <p><b>${amount(preview)} would be purged.</b> Jobs will compile them again. This cannot be undone.</p>
    ${pinned > 0 && html`<${Notice} tone="miss">${count(pinned)} of them ${pinned === 1 ? "is" : "are"} pinned, which does not stop a purge.<//>`}
    ${preview.needed_by_pins > 0 && html`<${Notice} tone="miss">Pinned entries need some of them, and will miss without them.<//>`}
    ${sample.length > 0 && html`<${EntryTable} label="What would be purged" entries=${sample} columns=${["function", "key", "size"]} />`}
    ${entries > sample.length && html`<p class="muted">And ${count(entries - sample.length)} more.</p>`}`;
}
