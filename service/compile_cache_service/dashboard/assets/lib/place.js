import { useLayoutEffect } from "./html.js";

/**
 * For a list that a refresh may reorder. When the focused row moves, some browsers drop the focus
 * and others scroll after it.
 */
export function useKeptPlace() {
  const focused = document.activeElement;
  const scrolled = scrollY;
  useLayoutEffect(() => {
    if (!focused?.isConnected || focused === document.body) return;
    if (document.activeElement === document.body) focused.focus({ preventScroll: true });
    if (scrollY !== scrolled) scrollTo(scrollX, scrolled);
  });
}
