import { html, useLayoutEffect, useRef } from "../lib/html.js";
import { Button } from "./controls.js";

/** The browser's own modal dialog, which holds the focus, closes on Escape and gives it back. */
export function Dialog({ title, onClose, children }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  return html`
    <dialog ref=${dialog} aria-label=${title} onClose=${onClose}>
      <header>
        <h2>${title}</h2>
        <${Button} class="button quiet" icon="close" aria-label="Close" onClick=${closeDialog} />
      </header>
      <div class="stack">${children}</div>
    </dialog>`;
}

export const closeDialog = (event) => event.currentTarget.closest("dialog").close();
