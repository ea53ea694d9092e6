// What the user may do. The service decides; this only keeps the page from offering what it refuses.

import { createContext } from "../vendor/preact/preact.js";
import { useContext } from "./html.js";

const ALL_NAMESPACES = "*";

/** The answer of /v1/whoami. */
export const Identity = createContext();

export function useRights() {
  const { authenticated, grants } = useContext(Identity);
  const named = Object.keys(grants).filter((namespace) => namespace !== ALL_NAMESPACES);
  const administersAll = grants[ALL_NAMESPACES] === "admin";
  return {
    authenticated,
    named,
    administersAll,
    administered: named.filter((namespace) => grants[namespace] === "admin"),
    administers: (namespace) => administersAll || grants[namespace] === "admin",
  };
}
