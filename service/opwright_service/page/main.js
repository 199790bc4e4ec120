// Shows the screen that the address names.

import { linkTabs, readAddress } from "./address.js";
import { askForKey } from "./api.js";
import { busy, button, el, failure, fill } from "./dom.js";
import { explainScreen } from "./explain.js";
import { modelsScreen } from "./models.js";
import { operatorScreen } from "./operator.js";

const SCREENS = new Map([
  ["operator", operatorScreen],
  ["explain", explainScreen],
  ["models", modelsScreen],
]);
const THEME = "opwright-theme";
const area = document.getElementById("screen");
const root = document.documentElement;
let visits = 0;

async function visit() {
  if (!SCREENS.has(readAddress().screen)) history.replaceState(null, "", "#/operator");
  const address = readAddress();
  const turn = ++visits;
  for (const name of SCREENS.keys()) {
    document.getElementById(`tab-${name}`).ariaCurrent = name === address.screen ? "page" : null;
  }
  linkTabs();
  document.title = `${address.name || address.screen} · Opwright`;
  fill(area, busy("Loading…"));
  const failed = (error) => el("main.stack", failure(error), el("div.row", button("Try again", visit)));
  const content = await SCREENS.get(address.screen)(address).catch(failed);
  if (turn !== visits) return;
  fill(area, content);
  if (turn > 1) area.querySelector("h1")?.focus({ preventScroll: true });
}

root.dataset.theme = localStorage.getItem(THEME) ?? "";
document.getElementById("theme").onclick = () => {
  const current = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.setItem(THEME, (root.dataset.theme = current === "dark" ? "light" : "dark"));
};
document.getElementById("key").onclick = () => askForKey("A service that has keys wants one with every request.");
// A file that misses its drop zone must not replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
addEventListener("hashchange", visit);
visit();
