// The dashboard's entry point: finds out who the user is, and shows the view that the address names.

import { Card, Nothing } from "./components/layout.js";
import { Loaded } from "./components/loaded.js";
import { html, render, useLayoutEffect, useRef } from "./lib/html.js";
import { useLive } from "./lib/live.js";
import { Identity } from "./lib/rights.js";
import { link, route } from "./lib/route.js";
import { token } from "./lib/token.js";
import { SignIn } from "./shell/sign-in.js";
import { TopBar } from "./shell/top-bar.js";
import { Causes } from "./views/causes/causes.js";
import { Entries } from "./views/entries/entries.js";
import { Entry } from "./views/entries/entry.js";
import { Job } from "./views/jobs/job.js";
import { Jobs } from "./views/jobs/jobs.js";
import { Overview } from "./views/overview/overview.js";

const SECTIONS = [
  { label: "Overview", path: "", views: { "": Overview } },
  { label: "Jobs", path: "jobs", views: { jobs: Jobs, job: Job } },
  { label: "Why it missed", path: "misses", views: { misses: Causes } },
  { label: "Entries", path: "entries", views: { entries: Entries, entry: Entry } },
];

const Unknown = () => html`
  <${Card}>
    <${Nothing} title="There is no such page"><a href=${link("")}>Go to the overview</a><//>
  <//>`;

function App() {
  const { view, params } = route.use();
  const whoami = useLive("whoami");
  const refused = whoami.error?.status === 401;
  // What one token could see is dropped before another is asked about.
  const identity = whoami.stale ? undefined : whoami.data;
  const section = SECTIONS.find(({ views }) => Object.hasOwn(views, view));
  const View = section?.views[view] ?? Unknown;

  const main = useRef();
  const page = JSON.stringify([view, params.in, params.name, params.key]);
  const shown = useRef(page);
  useLayoutEffect(() => {
    if (shown.current === page) return;
    shown.current = page;
    scrollTo(0, 0);
    main.current.focus({ preventScroll: true });
  }, [page]);

  return html`
    <button class="button skip" onClick=${() => main.current.focus()}>Skip to the content</button>
    <${TopBar} identity=${identity} sections=${SECTIONS} current=${section} />
    <main ref=${main} tabindex="-1">
      ${refused
        ? html`<${SignIn} refusal=${token.get() && whoami.error.message} />`
        : identity
          ? html`<${Identity.Provider} value=${identity}><div class="stack"><${View} key=${page} /></div><//>`
          : html`<${Loaded} answer=${{ error: whoami.error }} />`}
    </main>`;
}

render(html`<${App} />`, document.getElementById("app"));
