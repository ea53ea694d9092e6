// An admin's buttons on one entry.

import { Button } from "../../components/controls.js";
import { Dialog } from "../../components/dialog.js";
import { post } from "../../lib/api.js";
import { sentence } from "../../lib/format.js";
import { html, useState } from "../../lib/html.js";
import { refresh, useProblem } from "../../lib/live.js";
import { useRights } from "../../lib/rights.js";
import { Purge } from "./purge.js";

export function EntryActions({ entry }) {
  const { namespace, kind, key, pinned, status } = entry;
  const [purging, setPurging] = useState(false);
  const [problem, setProblem] = useProblem();
  if (!useRights().administers(namespace)) return null;

  async function switchPin() {
    try {
      await post("pins", { namespace, kind, key, pinned: !pinned });
      setProblem();
      refresh();
    } catch (error) {
      setProblem(error);
    }
  }
  return html`
    ${problem && html`<span class="text error" role="alert">${sentence(problem.message)}.</span>`}
    <${Button} icon="pin" unavailable=${!pinned && status !== "stored"} onClick=${switchPin}
      title="A pin keeps an entry, and all that it needs, from eviction">${pinned ? "Unpin" : "Pin"}<//>
    <${Button} class="button danger" icon="trash" unavailable=${!["stored", "quarantined"].includes(status)}
      onClick=${() => setPurging(true)}>Purge…<//>
    ${purging && html`
      <${Dialog} title="Purge this entry" onClose=${() => setPurging(false)}>
        <${Purge} requests=${[{ namespace, kind, key }]} />
      <//>`}`;
}
