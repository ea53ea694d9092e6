// Keys that work on every view.

import { useLayoutEffect } from "./html.js";

/** `shortcuts` are `{key, run}`. */
export function useShortcuts(shortcuts) {
  useLayoutEffect(() => {
    function onKeyDown(event) {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.target.closest("input, select, dialog")) return;
      const shortcut = shortcuts.find(({ key }) => key === event.key);
      if (!shortcut) return;
      event.preventDefault();
      shortcut.run();
    }
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, [shortcuts]);
}

export function focusRow(step) {
  const rows = [...document.querySelectorAll("main .row-link")];
  const next = rows.indexOf(document.activeElement) + step;
  rows[Math.max(0, Math.min(next, rows.length - 1))]?.focus();
}
