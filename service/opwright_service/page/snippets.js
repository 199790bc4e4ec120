// What a screen does, as a curl command and as Python. Both run as pasted, in the folder that holds the user's files.

import { hasKey } from "./api.js";
import { button, byteCount, el } from "./dom.js";

const MOST_EMBEDDED_BYTES = 2e6;

const service = () => new URL(".", location.href).href.replace(/\/$/, "");
const word = (text) => (/^[\w=@./:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
// Unquoted, curl takes a semicolon or a comma in a file name for its own, and a dash for its standard input.
const curlFile = (name) => (/^\w[\w.-]*$/.test(name) ? name : `"./${name.replace(/["\\]/g, "\\$&")}"`);
const isSameFile = (one, other) => one.size === other.size && one.lastModified === other.lastModified;

async function base64(file) {
  const reader = new FileReader();
  await new Promise((resolve) => Object.assign(reader, { onload: resolve }).readAsDataURL(file));
  return reader.result.slice(reader.result.indexOf(",") + 1);
}

/** For each part, the `name` of a file on disk; or its `content`, if the page made it or another file has its name. */
async function located(files) {
  const all = Object.values(files).filter((file) => !file.isMadeHere);
  const bytesOf = async (file) => new Uint8Array(await file.arrayBuffer());
  const differs = async (file, other) =>
    file !== other && (!isSameFile(file, other) || indexedDB.cmp(await bytesOf(file), await bytesOf(other)) !== 0);
  const locate = async ([part, file]) => {
    const namesakes = await Promise.all(all.filter((it) => it.name === file.name).map((it) => differs(file, it)));
    if (!file.isMadeHere && !namesakes.includes(true)) return [part, { name: file.name }];
    if (file.size <= MOST_EMBEDDED_BYTES) return [part, { content: await base64(file) }];
    const remedy = file.isMadeHere
      ? "Save its example values, and give that file"
      : `Two files are called ${file.name}; rename one`;
    throw new Error(`${part} is ${byteCount(file.size)}, which is too large to write into a command. ${remedy}.`);
  };
  return Promise.all(Object.entries(files).map(locate));
}

/** A name for the answer that is no input's. */
function freeName(name, files) {
  const isTaken = Object.values(files).some((file) => file.name.toLowerCase() === name);
  return isTaken ? freeName(`opwright-${name}`, files) : name;
}

/** `documents` and `files` are the parts of a form. */
export async function curl(path, { method, documents = {}, files = {}, output } = {}) {
  const [preparation, parts] = [[], []];
  for (const [index, [part, { name, content }]] of (await located(files)).entries()) {
    if (name) parts.push(`-F ${word(`${part}=@${curlFile(name)}`)}`);
    else {
      preparation.push(
        `file${index}=$(mktemp) && base64 -d > "$file${index}" <<'END'`,
        ...content.match(/.{1,120}/g),
        "END",
      );
      parts.push(`-F ${word(`${part}=@`)}"$file${index}"`);
    }
  }
  const command = [
    `curl --fail-with-body ${method ? `-X ${method} ` : ""}${word(`${service()}/${path}`)}`,
    hasKey() && '-H "Authorization: Bearer $OPWRIGHT_API_KEY"',
    ...Object.entries(documents).map(([name, it]) => `--form-string ${word(`${name}=${JSON.stringify(it)}`)}`),
    ...parts,
    output && `-o ${freeName(output, files)}`,
  ];
  return [...preparation, command.filter(Boolean).join(" \\\n  ")].join("\n");
}

export function literal(value) {
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (value === null || typeof value === "boolean") return { null: "None", true: "True", false: "False" }[value];
  if (typeof value !== "object") return JSON.stringify(value);
  const stated = Object.entries(value).filter(([, it]) => it !== undefined);
  return `{${stated.map(([name, it]) => `${literal(name)}: ${literal(it)}`).join(", ")}}`;
}

/** The lines may use `client`, and `files`, a dict of the given files. */
export async function python(files, ...lines) {
  const sources = await located(files);
  const source = ({ name, content }) => (name ? `Path(${literal(name)})` : `b64decode("${content}")`);
  return [
    ...(sources.some(([, it]) => it.content) ? ["from base64 import b64decode"] : []),
    "from pathlib import Path",
    "",
    "from opwright_service import Client",
    "",
    `client = Client(${literal(service())})${hasKey() ? "  # It reads OPWRIGHT_API_KEY." : ""}`,
    `files = {${sources.map(([part, it]) => `${literal(part)}: ${source(it)}`).join(", ")}}`,
    ...lines,
  ].join("\n");
}

/** Buttons for `writers.curl()` and `writers.Python()`. The text is shown too, since only HTTPS pages may copy. */
export function copying(state, writers) {
  const [text, note] = [el("pre.command", { tabIndex: 0, ariaLabel: "Command" }), el("span.muted", { role: "status" })];
  const close = () => (panel.hidden = true);
  const heading = el("div.row.spread", note, button("Close", close, "quiet"));
  const panel = el("div.card.stack", { hidden: true }, heading, text);
  const copy = (write) => async () => {
    close();
    [text.textContent, note.textContent] = await write().then(
      (command) => [command, ""],
      (error) => ["", error.message],
    );
    [panel.hidden, text.hidden] = [false, !text.textContent];
    if (text.hidden) return;
    try {
      await navigator.clipboard.writeText(text.textContent);
      note.textContent = "Copied. Run it in the folder that holds your files.";
    } catch {
      getSelection().selectAllChildren(text);
      note.textContent = "Selected, ready to copy. Run it in the folder that holds your files.";
    }
  };
  state.subscribe(close);
  return { panel, buttons: Object.entries(writers).map(([name, write]) => button(`Copy as ${name}`, copy(write))) };
}
