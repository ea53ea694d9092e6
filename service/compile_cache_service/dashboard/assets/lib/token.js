// The user's token. It is sent in a header, so no request's address holds it and no other site can
// use it.

import { shared } from "./shared.js";

// One host may serve several caches under different prefixes.
const NAME = `compile-cache-token:${location.pathname}`;

// `cachectl dashboard` hands its token over in the link's fragment, which is then forgotten.
const [, given] = location.hash.match(/^#token=(\w+)$/) ?? [];
if (given) {
  sessionStorage.setItem(NAME, given);
  history.replaceState(null, "", "#/");
}

export const token = shared(sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME) ?? "");

export function forgetToken() {
  sessionStorage.removeItem(NAME);
  localStorage.removeItem(NAME);
  token.set("");
}

export function keepToken(secret, { beyondThisTab }) {
  sessionStorage.removeItem(NAME);
  localStorage.removeItem(NAME);
  (beyondThisTab ? localStorage : sessionStorage).setItem(NAME, secret);
  token.set(secret);
}

// Signing out in one tab signs out of the others that share the token.
addEventListener("storage", (event) => {
  if (event.key === NAME && event.oldValue === token.get() && !event.newValue) forgetToken();
});
