// Validates a call as it is edited, and shows each violation at its field.

import { el, failure, fill, notice, warnings } from "./dom.js";
import { summary } from "./tensor.js";

const PAUSE = 150;

function markFields(form, { ok, violations, params, outputs }) {
  const fields = [...form.querySelectorAll("[data-path]")].sort(
    (a, b) => b.dataset.path.length - a.dataset.path.length,
  );
  const placeOf = ({ field: at }) =>
    fields.find((it) => `${at.replaceAll("[", ".")}.`.startsWith(`${it.dataset.path}.`));
  for (const element of fields) {
    const here = violations.filter((violation) => placeOf(violation) === element);
    element.complain([...new Set(here.map((violation) => violation.message))].join("\n"));
    if (here.length) element.closest("details")?.setAttribute("open", "");
    const path = element.dataset.path.split(".");
    const applied = path.reduce((document, key) => document?.[key], { params, outputs });
    if (ok && applied !== undefined) element.suggest?.(applied);
  }
}

/** A file does not say which of its axes are channels, so the page says how it was read. */
function layoutNotes({ given, call }, { outputs }) {
  const { shape, layout: stated } = call.inputs.input ?? {};
  const layout = Object.values(outputs)[0]?.layout;
  if (!given.has("input") || stated || !layout || !(shape?.length <= layout.length)) return [];
  const sizes = [...layout.slice(-shape.length)].map((letter, axis) => `${letter} = ${shape[axis]}`);
  return [`No layout is stated for input, so it is read as ${layout}: ${sizes.join(", ")}.`];
}

export function verdict(session, form) {
  const element = el("div.stack.validation", { role: "status", ariaLabel: "Verdict" });
  let edits = 0;

  function show(status) {
    markFields(form, status);
    const inferred = Object.entries(status.outputs).map(([name, info]) => `${name}: ${summary(info)}`);
    return [
      status.ok
        ? notice("good", "Valid", el("code", inferred.join("; ")))
        : notice("bad", "Invalid", status.description),
      warnings([...layoutNotes(session, status), ...status.warnings]),
    ];
  }

  async function validate(edit) {
    if (edit !== edits) return;
    const content = await session.validate().then(
      (status) => edit === edits && show(status),
      (error) => failure(error),
    );
    if (edit === edits) fill(element, content);
  }

  session.subscribe(() => {
    const edit = ++edits;
    if (session.draft) return fill(element, notice("bad", "Unfinished", "The call's JSON cannot be read yet."));
    fill(element, notice("waiting", "Checking…"));
    return setTimeout(() => validate(edit), PAUSE);
  });
  validate(edits);
  return element;
}
