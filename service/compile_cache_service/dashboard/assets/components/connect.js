// What an empty cache shows: how to connect a job.

import { html } from "../lib/html.js";
import { useRights } from "../lib/rights.js";
import { useScope } from "../lib/scope.js";
import { Command } from "./controls.js";

// A namespace comes from the address, so it may be anything until the service has checked it.
const forShell = (text) => (/^[\w.:/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

export function Connect() {
  const { authenticated, named } = useRights();
  const namespace = useScope().namespace || named[0];
  const variables = [
    `COMPILE_CACHE_URL=${forShell(new URL(".", location.href).href.replace(/\/$/, ""))}`,
    namespace && `COMPILE_CACHE_NAMESPACE=${forShell(namespace)}`,
    authenticated && "COMPILE_CACHE_TOKEN=...  # a token that may write",
  ];
  return html`
    <section class="card connect stack" aria-label="Connect a job">
      <div>
        <h2>Connect your first job</h2>
        <p class="muted">What one machine compiles, no machine compiles again. Your code stays as it is.</p>
      </div>
      <ol class="stack">
        <li>
          <h3>Install the client beside torch, from a clone of torch-compile-cache</h3>
          <${Command} text="pip install ." />
        </li>
        <li>
          <h3>Point the job at this server</h3>
          <${Command} text=${variables.filter(Boolean).map((each) => `export ${each}`).join("\n")} />
        </li>
        <li>
          <h3>Check the machine, and run anything that calls torch.compile</h3>
          <${Command} text=${"cachectl doctor\npython train.py"} />
        </li>
      </ol>
      <p class="line muted"><span class="dot accent" />Waiting for the first lookup. This page updates when it arrives.</p>
    </section>`;
}
