// Keeps what a view shows up to date.

import { Unreachable, get } from "./api.js";
import { useEffect, useState } from "./html.js";
import { shared } from "./shared.js";
import { token } from "./token.js";

const REFRESH_MS = 5000;
// While the service says that its answer is about to grow.
const CATCHING_UP_MS = 1000;

export const paused = shared(false);
/** When the server last answered, and whether it has failed to since. */
export const contact = shared({ at: null, lost: false });
const refreshes = shared(0);
const identityChecks = shared(0);

export function refresh() {
  refreshes.set(refreshes.get() + 1);
}

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !paused.get()) refresh();
});

/**
 * The latest answer of a route, as `{data, error, stale}`.
 *
 * While new filters load, `data` is the previous answer and `stale` is set, so that the page keeps
 * its shape and its focus. A failed refresh keeps `data` too, unless the user may no longer see it.
 */
export function useLive(path, query = {}, everyMs = REFRESH_MS) {
  const asked = JSON.stringify([path, query, token.use()]);
  const [answer, setAnswer] = useState({});
  const checks = identityChecks.use();

  useEffect(() => {
    let timer;
    let wanted = true;
    async function load() {
      const next = await get(path, query).then(
        (data) => ({ data }),
        (error) => ({ error }),
      );
      if (!wanted) return;
      const lost = next.error instanceof Unreachable;
      contact.set({ at: lost ? contact.get().at : Date.now() / 1000, lost });
      // While refreshing is paused, nothing else would notice that the token no longer works.
      if (next.error?.status === 401 && path !== "whoami") identityChecks.set(identityChecks.get() + 1);
      const passing = lost || next.error?.status >= 500 || next.error?.status === 429;
      setAnswer((last) => ({
        data: passing && last.asked === asked ? last.data : undefined,
        ...next,
        asked,
      }));
      const wait = next.error ? REFRESH_MS : next.data.catching_up ? CATCHING_UP_MS : everyMs;
      timer = setTimeout(again, wait);
    }
    function again() {
      if (!document.hidden && (!paused.get() || contact.get().lost)) load();
    }
    load();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [asked, refreshes.use(), path === "whoami" && checks]);

  const stale = answer.asked !== asked;
  return { data: answer.data, error: stale ? undefined : answer.error, stale };
}

/** The error of something that the user did. One from an outage goes when the server is back. */
export function useProblem(onReturn) {
  const [error, setError] = useState();
  const { at } = contact.use();
  useEffect(() => {
    if (!(error instanceof Unreachable)) return;
    setError();
    onReturn?.();
  }, [at]);
  function report(next) {
    setError(next);
    if (next instanceof Unreachable) refresh();
  }
  return [error, report];
}
