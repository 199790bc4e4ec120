// The list of operators, and the frame that the Operator and Explain screens share.

import { addressOf, remember } from "./address.js";
import * as api from "./api.js";
import { el, failure, fill } from "./dom.js";
import { editor } from "./editor.js";
import { Session } from "./session.js";
import { verdict } from "./verdict.js";

const FIRST = "pool2d";
/** By operator, so that no click and no step back loses a call or its files. */
const sessions = new Map();
let entries;
let searched = "";

/** Without a namespace, the prefix and suffix of ACL's classes, letter case and underscores. */
function plain(name) {
  const last = name.trim().split(/[.:]/).at(-1);
  return last.replace(/^(NE|CL|Cpu|Cl)(?=[A-Z]\w{2})|Layer$|_/g, "").toLowerCase();
}

/** Names that match come before descriptions that do. */
function found() {
  const words = searched.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length)
    return Map.groupBy(
      entries.toSorted((a, b) => a.family.localeCompare(b.family)),
      (it) => it.family,
    );
  const matching = (text) => entries.filter((entry) => words.every((word) => text(entry).toLowerCase().includes(word)));
  const exact = entries.filter(({ name, aliases }) => [name, ...aliases].some((it) => plain(it) === plain(searched)));
  const partly = matching((entry) => entry.name).sort((a, b) => a.name.length - b.name.length);
  const named = [...new Set([...exact, ...partly])];
  const related = matching((entry) => `${entry.name} ${entry.aliases.join(" ")} ${entry.family} ${entry.description}`);
  return new Map([
    ["By name", named],
    ["Related", related.filter((entry) => !named.includes(entry))],
  ]);
}

function sidebar(screen, current) {
  const listing = el("nav.listing", { ariaLabel: "Operators" });
  const link = ({ name, description }) =>
    el(
      "a",
      {
        href: addressOf(screen, name),
        title: description,
        tabIndex: -1,
        ariaCurrent: name === current ? "page" : null,
      },
      name,
    );
  const chosen = () => listing.querySelector("[aria-current]") ?? listing.querySelector("a");
  const list = () => {
    const groups = [...found()].filter(([, members]) => members.length);
    const parts = groups.map(([title, members]) => [el("h2", title.replaceAll("_", " ")), members.map(link)]);
    fill(listing, groups.length ? parts : el("p.muted", "No operator matches."));
    // One stop for Tab; the arrow keys move within the list.
    chosen()?.setAttribute("tabindex", "0");
  };
  const search = el("input", {
    type: "search",
    value: searched,
    ariaLabel: "Search operators",
    placeholder: `Search ${entries.length} operators`,
  });
  search.oninput = () => {
    searched = search.value;
    list();
  };
  const aside = el("aside.stack", search, listing);
  aside.onkeydown = (event) => {
    const stops = [search, ...listing.querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Enter" && event.target === search) stops[1]?.click();
    if (!step) return;
    event.preventDefault();
    stops[stops.indexOf(event.target) + step]?.focus();
  };
  list();
  requestAnimationFrame(() => {
    const [outer, inner] = [listing, chosen() ?? listing].map((element) => element.getBoundingClientRect());
    listing.scrollBy(inner.x - outer.x - (outer.width - inner.width) / 2, inner.y - outer.y - outer.height / 3);
  });
  return aside;
}

/** `workOn(session, verdict, form)` gives what stands beside the form. */
export async function callScreen(screen, { name, query, isRevisit }, workOn) {
  entries ??= (await api.json("GET", "v1/operators")).operators;
  const entry = entries.find((it) => it.name === (name || FIRST));
  if (!entry) return [sidebar(screen), el("main", failure(new Error(`There is no operator ${name}.`)))];
  const isKnown = sessions.has(entry.name);
  if (!isKnown) sessions.set(entry.name, new Session(entry));
  const session = sessions.get(entry.name);
  session.detach();
  let damaged;
  try {
    if (query.call && !(isKnown && (isRevisit || query.call === session.query.call))) session.restore(query);
  } catch (error) {
    damaged = failure(new Error(`The call in the address was not used: ${error.message}`));
  }
  const form = editor(session);
  const heading = el("div.row", el("h1", { tabIndex: -1 }, entry.name), el("span.tag", entry.family));
  const main = el(
    "main.stack",
    heading,
    el("p.muted", entry.description),
    damaged,
    el("div.columns", form, el("div.stack.work", workOn(session, verdict(session, form), form))),
  );
  // A file may finish loading after its screen has gone.
  const follow = () => main.isConnected && remember(session.query);
  session.subscribe(follow);
  requestAnimationFrame(follow);
  return [sidebar(screen, entry.name), main];
}
