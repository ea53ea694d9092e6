import { useLayoutEffect } from "./html.js";

/** For a list that a refresh may reorder: a browser takes the focus from an element that moves. */
export function useKeptFocus() {
  const focused = document.activeElement;
  useLayoutEffect(() => {
    const dropped = document.activeElement === document.body;
    if (dropped && focused?.isConnected) focused.focus({ preventScroll: true });
  });
}
