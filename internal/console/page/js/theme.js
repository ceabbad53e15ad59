// The colour theme. It follows the system setting unless the user overrides it.

const themeKey = "guardian-theme";
const getSystemTheme = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(themeKey) ?? "system";
}

export function switchTheme() {
  const next = (localStorage.getItem(themeKey) ?? getSystemTheme()) === "dark" ? "light" : "dark";
  if (next === getSystemTheme()) localStorage.removeItem(themeKey);
  else localStorage.setItem(themeKey, next);
  applyTheme();
}
