import { Button } from "../components/controls.js";
import { Notice } from "../components/layout.js";
import { Name } from "../components/marks.js";
import { exactMoment } from "../lib/format.js";
import { html } from "../lib/html.js";
import { contact, paused, refresh } from "../lib/live.js";
import { link, route } from "../lib/route.js";
import { switchTheme, theme } from "../lib/theme.js";
import { forgetToken } from "../lib/token.js";
import { Keyboard } from "./keyboard.js";

export function TopBar({ identity, sections, current }) {
  route.use();
  const other = theme.use() === "dark" ? "light" : "dark";
  const { at, lost } = contact.use();
  return html`
    <header class="top">
      <div class="top-inner">
        <a class="brand" href=${link("")}><img src="assets/logo.svg" alt="" width="24" height="24" />Compile cache</a>
        ${identity && html`
          <nav class="views" aria-label="Views">
            ${sections.map((section) => html`
              <a href=${link(section.path)} aria-current=${section === current ? "page" : null}>${section.label}</a>`)}
          </nav>`}
        <div class="tools">
          ${identity && html`<${LiveSwitch} lost=${lost} /><${Keyboard} sections=${sections} />`}
          <${Button} class="button quiet" icon=${other === "dark" ? "moon" : "sun"}
            aria-label="Use the ${other} theme" title="Use the ${other} theme" onClick=${switchTheme} />
          ${identity?.authenticated && html`
            <span class="extra"><${Name} text=${identity.name} /></span>
            <${Button} class="button quiet" onClick=${forgetToken}>Sign out<//>`}
        </div>
      </div>
      ${lost && html`
        <${Notice} role="alert">
          <b>The server cannot be reached.</b> ${at && `What you see is from ${exactMoment(at)}. `}This
          ${" "}page keeps trying.
        <//>`}
    </header>`;
}

function LiveSwitch({ lost }) {
  const isPaused = paused.use();
  function onClick() {
    paused.set(!isPaused);
    if (isPaused) refresh();
  }
  const [tone, word] = lost ? ["error", "Offline"] : isPaused ? ["plain", "Paused"] : ["hit", "Live"];
  return html`
    <${Button} class="button quiet" title=${isPaused ? "Resume refreshing" : "Pause refreshing"}
      onClick=${onClick}><span class="dot ${tone}" />${word}<//>`;
}
