// What a screen does, as a curl command and as Python.

import { hasKey } from "./api.js";
import { button, el } from "./dom.js";

const service = () => new URL(".", location.href).href.replace(/\/$/, "");
const word = (text) => (/^[\w=@./:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
// Unquoted, curl takes a semicolon or a comma in a file name for its own.
const curlFile = (name) => (/^[\w.-]+$/.test(name) ? name : `"${name.replace(/["\\]/g, "\\$&")}"`);

/** `documents` and `files` are the parts of a form; `body` is a JSON body. */
export function curl(path, { method, body, documents = {}, files = {}, output } = {}) {
  return [
    `curl --fail-with-body ${method ? `-X ${method} ` : ""}${word(`${service()}/${path}`)}`,
    hasKey() && '-H "Authorization: Bearer $OPWRIGHT_API_KEY"',
    body && `-d ${word(JSON.stringify(body))}`,
    ...Object.entries(documents).map(([name, it]) => `--form-string ${word(`${name}=${JSON.stringify(it)}`)}`),
    ...Object.entries(files).map(([name, file]) => `-F ${word(`${name}=@${curlFile(file)}`)}`),
    output && `-o ${output}`,
  ]
    .filter(Boolean)
    .join(" \\\n  ");
}

export function literal(value) {
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (value === null || typeof value === "boolean") return { null: "None", true: "True", false: "False" }[value];
  if (typeof value !== "object") return JSON.stringify(value);
  const stated = Object.entries(value).filter(([, it]) => it !== undefined);
  return `{${stated.map(([name, it]) => `${literal(name)}: ${literal(it)}`).join(", ")}}`;
}

export const pathOf = (name) => `Path(${literal(name)})`;
export const pathsOf = (files) =>
  `{${Object.entries(files)
    .map(([name, file]) => `${literal(name)}: ${pathOf(file)}`)
    .join(", ")}}`;

export function python(...lines) {
  const client = `client = Client(${literal(service())})${hasKey() ? "  # It reads OPWRIGHT_API_KEY." : ""}`;
  return ["from pathlib import Path", "", "from opwright_service import Client", "", client, ...lines].join("\n");
}

/** Buttons for `writers.curl()` and `writers.Python()`. The text is shown too, since only HTTPS pages may copy. */
export function copying(writers) {
  const [text, note] = [el("pre", { tabIndex: 0, ariaLabel: "Command" }), el("span.muted", { role: "status" })];
  const close = () => (panel.hidden = true);
  const panel = el(
    "div.card.stack",
    { hidden: true },
    el("div.row.spread", note, button("Close", close, "quiet")),
    text,
  );
  const copy = (write) => async () => {
    text.textContent = write();
    panel.hidden = false;
    try {
      await navigator.clipboard.writeText(text.textContent);
      note.textContent = "Copied.";
    } catch {
      getSelection().selectAllChildren(text);
      note.textContent = "Selected, ready to copy.";
    }
  };
  return {
    panel,
    close,
    buttons: Object.entries(writers).map(([name, write]) => button(`Copy as ${name}`, copy(write))),
  };
}
