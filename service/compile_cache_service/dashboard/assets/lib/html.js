// Templates become DOM nodes, never markup, so a value put into one is always text.

import htm from "../vendor/htm/htm.js";
import { h } from "../vendor/preact/preact.js";

export const html = htm.bind(h);
export { render } from "../vendor/preact/preact.js";
export * from "../vendor/preact/hooks.js";
