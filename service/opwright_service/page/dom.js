// Elements are built from nodes and strings, never from markup, so names from files stay text.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `el("p.muted", {title: "…"}, children…)`; the properties may be left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  element.append(...present(children));
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.assign(element.style, value);
    else element[name] = value;
  }
  return element;
}

export function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...present(children));
export const button = (text, onclick, kind = "plain") => el(`button.${kind}`, { type: "button", onclick }, text);
export const card = (title, ...children) => el("section.card.stack", el("h2", title), children);
export const empty = (text) => el("p.empty", text);
export const busy = (text) => el("p.empty.busy", { role: "status" }, text);
export const notice = (tone, title, text) => el(`p.notice.${tone}`, el("strong", title), text);
export const bar = (fraction) => el("div.bar", { style: { width: `${Math.max(0, Math.min(1, fraction)) * 100}%` } });
export const warnings = (texts = []) => texts.map((text) => notice("warn", "Warning", text));

export function failure(error) {
  const element = notice("bad", error.status?.code ?? "Error", error.message);
  element.role = "alert";
  return element;
}

let fields = 0;

/** A labelled control, with room beneath for what is wrong with it. */
export function field(name, control, help = "") {
  control.id = `field-${++fields}`;
  const problem = el("p.problem", { id: `${control.id}-problem` });
  control.setAttribute("aria-describedby", problem.id);
  const element = el("div.field", { title: help }, el("label", { htmlFor: control.id }, name), control, problem);
  element.complain = (text) => {
    problem.textContent = text;
    control.ariaInvalid = String(Boolean(text));
  };
  return element;
}

/** It shows `file`, and never what was dropped: `onFile` changes the state, or rejects with the reason why not. */
export function dropZone(name, prompt, onFile, file) {
  const input = el("input", { type: "file", name, ariaLabel: name });
  const text = el("span", file ? `${file.name} · ${byteCount(file.size)}` : prompt);
  const [zone, problem] = [el(file ? "label.drop.filled" : "label.drop", text, input), el("p.problem")];
  const take = async ([taken, ...others]) => {
    if (!taken) return;
    problem.textContent = "";
    zone.classList.add("busy");
    try {
      if (others.length) throw new Error("Drop one file at a time here.");
      await onFile(taken);
    } catch (error) {
      Object.assign(problem, { role: "alert", textContent: error.message });
    }
    zone.classList.remove("busy");
  };
  input.onchange = () => {
    take([...input.files]);
    input.value = ""; // So that choosing the same file again reads it again.
  };
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = (event) => {
    zone.classList.remove("over");
    if (!input.matches(":disabled")) take([...event.dataTransfer.files]);
  };
  return el("div", zone, problem);
}

export function byteCount(bytes) {
  if (bytes < 1e3) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
