import { Card, Nothing } from "../../components/layout.js";
import { Loaded } from "../../components/loaded.js";
import { html } from "../../lib/html.js";
import { useLive } from "../../lib/live.js";
import { link } from "../../lib/route.js";
import { useScope } from "../../lib/scope.js";
import { CauseLinks } from "../causes/cause-list.js";
import { nothingMissed } from "../causes/wording.js";

const SHOWN = 4;

export function TopCauses() {
  const answer = useLive("causes", { ...useScope().query, limit: SHOWN });
  return html`
    <${Card} title="Costliest misses" actions=${html`<a href=${link("misses")}>All causes</a>`} flush>
      <${Loaded} answer=${answer}>${({ causes, compile_seconds, catching_up, kept_seconds: kept }) => causes.length
        ? html`<${CauseLinks} causes=${causes} total=${compile_seconds} />`
        : html`<${Nothing} title=${catching_up ? "Explaining the latest misses…" : nothingMissed(kept)} />`}
      <//>
    <//>`;
}
