// The Models screen: the stored models, and one of them with its layers.

import { addressOf, remember } from "./address.js";
import * as api from "./api.js";
import { checking } from "./checking.js";
import { comparing } from "./comparing.js";
import { textOf, valueOf } from "./controls.js";
import { button, byteCount, el, failure, fill, notice, warnings } from "./dom.js";
import { Layers } from "./layers.js";
import { ModelSession } from "./model-session.js";
import { runCommands, running } from "./running.js";
import { uploadForm } from "./upload.js";

const sessions = new Map();

function sessionFor(entry, query, isRevisit) {
  const isKnown = sessions.has(entry.name);
  if (!isKnown) sessions.set(entry.name, new ModelSession());
  const session = Object.assign(sessions.get(entry.name), { entry });
  session.detach();
  if (!(isKnown && isRevisit)) {
    const call = valueOf(query.call ?? "");
    session.opened = query.tensor ?? session.opened;
    session.other = query.other ?? session.other;
    if (call?.constructor === Object) session.call = call;
  }
  session.subscribe(() => {
    const call = JSON.stringify(session.call);
    remember({ tensor: session.opened, other: session.other, call: call !== "{}" && call });
  });
  return session;
}

function deleteButton(name, problems) {
  const remove = async () => {
    if (!confirm(`Delete the model ${name}?`)) return;
    try {
      await api.json("DELETE", `v1/models/${encodeURIComponent(name)}`);
      sessions.delete(name);
      location.hash = addressOf("models");
    } catch (error) {
      fill(problems, failure(error));
    }
  };
  return button("Delete", remove);
}

function title(name, facts, actions) {
  const tags = facts.filter(Boolean).map((fact) => el("span.tag", fact));
  return el("div.row.spread.title", el("div.row", el("h1", { tabIndex: -1 }, name), tags), el("div.row", actions));
}

function modelView(session, models) {
  const { name, format, nodes, labels, options, weight_bytes: bytes, read_only: isReadOnly } = session.entry;
  const facts = [format, `${nodes.length} layers`, `${byteCount(bytes)} of weights`, labels && `${labels} labels`];
  const layers = new Layers(session.entry, (tensor) => session.update(() => (session.opened = tensor)));
  const [copy, problems] = [runCommands(session), el("div.stack")];
  const stated = Object.entries(options).filter(([, value]) => value !== null);
  return [
    title(name, [...facts, isReadOnly && "read-only"], [copy.buttons, !isReadOnly && deleteButton(name, problems)]),
    el(
      "p.muted.mono",
      { ariaLabel: "Options" },
      `Options: ${stated.map(([key, it]) => `${key} ${textOf(it)}`).join(", ")}`,
    ),
    problems,
    warnings(session.entry.warnings),
    copy.panel,
    el("div.columns", running(session, layers), layers.element),
    checking(session, layers),
    comparing(session, models),
  ];
}

function damagedView(name, status) {
  const problems = el("div.stack");
  return [
    title(name, ["damaged"], deleteButton(name, problems)),
    notice("bad", "It cannot be loaded", status.description),
    problems,
  ];
}

export async function modelsScreen({ name, query, isRevisit }) {
  const { models, damaged = {} } = await api.json("GET", "v1/models");
  const names = [...models.map((model) => model.name), ...Object.keys(damaged)];
  const link = (text, target) =>
    el("a", { href: addressOf("models", target), ariaCurrent: target === name ? "page" : null }, text);
  const stored = names.length ? names.map((it) => link(it, it)) : el("p.muted", "none yet");
  const listing = el("nav.listing", { ariaLabel: "Models" }, link("+ Upload a model", ""), el("h2", "Stored"), stored);
  const view = (entry) => modelView(sessionFor(entry, query, isRevisit), models);
  let content;
  if (!name) content = [el("h1", { tabIndex: -1 }, "Models"), uploadForm()];
  else if (Object.hasOwn(damaged, name)) content = damagedView(name, damaged[name]);
  else content = await api.json("GET", `v1/models/${encodeURIComponent(name)}`).then(view, failure);
  return [el("aside.stack", listing), el("main.stack", content)];
}
