import { Command } from "../components/controls.js";
import { Notice } from "../components/layout.js";
import { get } from "../lib/api.js";
import { sentence } from "../lib/format.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/html.js";
import { refresh } from "../lib/live.js";
import { forgetToken, keepToken } from "../lib/token.js";

// An HTTP header can carry only these characters.
const PRINTABLE_ASCII = /^[ -~]+$/;

/** `refusal` is why the token that was kept no longer works. */
export function SignIn({ refusal }) {
  const [problem, setProblem] = useState("");
  const field = useRef();
  useLayoutEffect(() => {
    document.title = "Sign in · Compile cache";
    field.current.focus();
  }, []);

  async function onSubmit(event) {
    event.preventDefault();
    const secret = field.current.value.trim().replace(/^bearer\s+/i, "");
    const beyondThisTab = event.currentTarget.elements.remember.checked;
    if (!PRINTABLE_ASCII.test(secret)) return setProblem("that is not a token; copy it again");
    try {
      await get("whoami", {}, { secret });
    } catch (error) {
      return setProblem(error.message);
    }
    keepToken(secret, { beyondThisTab });
    refresh();
  }
  // The token's field has no name, so that no submission could put it in an address.
  return html`
    <form class="card sign-in stack" onSubmit=${onSubmit}>
      <div>
        <h1>Sign in</h1>
        <p class="muted">Your token decides what you can see.</p>
      </div>
      ${(problem || refusal) && html`<${Notice} role="alert">${sentence(problem || refusal)}.<//>`}
      <label>Token<input ref=${field} type="password" autocomplete="current-password" required /></label>
      <label class="choice"><input type="checkbox" name="remember" />Stay signed in on this browser</label>
      <button class="button primary">Sign in</button>
      ${refusal && html`<button type="button" class="button" onClick=${forgetToken}>Forget the saved token</button>`}
      <p class="muted">If you have no token, an admin can make one:</p>
      <${Command} text="cachectl token create NAME --read '*'" />
    </form>`;
}
