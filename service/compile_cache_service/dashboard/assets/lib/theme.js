// Light or dark: the system's choice, until the user makes another.

import { shared } from "./shared.js";

const NAME = "compile-cache-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const system = () => (systemIsDark.matches ? "dark" : "light");

export const theme = shared();

function apply() {
  document.documentElement.dataset.theme = localStorage.getItem(NAME) ?? system();
  theme.set(document.documentElement.dataset.theme);
}

export function switchTheme() {
  const next = theme.get() === "dark" ? "light" : "dark";
  if (next === system()) localStorage.removeItem(NAME);
  else localStorage.setItem(NAME, next);
  apply();
}

systemIsDark.addEventListener("change", apply);
apply();
