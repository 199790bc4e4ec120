// The public API, and the key that it may want.

import { readTensor, readTensors } from "./files.js";

const KEY = "opwright-key";
let asking = null;

export const hasKey = () => Boolean(sessionStorage.getItem(KEY));

/** Resolves to whether a key was given. Requests that are refused together share one dialog. */
export function askForKey(reason) {
  const [dialog, input, text] = ["dialog", "input", "reason"].map((part) => document.getElementById(`key-${part}`));
  asking ??= new Promise((resolve) => {
    text.textContent = reason;
    input.value = dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue === "use") sessionStorage.setItem(KEY, input.value.trim());
      asking = null;
      resolve(dialog.returnValue === "use");
    };
    dialog.showModal();
  });
  return asking;
}

// XMLHttpRequest, since fetch cannot report the progress of an upload.
function exchange(method, path, body, onProgress) {
  return new Promise((resolve, reject) => {
    const sent = new XMLHttpRequest();
    sent.open(method, path);
    sent.responseType = "blob";
    if (hasKey()) sent.setRequestHeader("Authorization", `Bearer ${sessionStorage.getItem(KEY)}`);
    if (onProgress) sent.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    sent.onload = () => resolve(sent);
    sent.onerror = () => reject(new Error("The service does not answer, or a file has changed since it was chosen."));
    sent.send(body);
  });
}

async function request(method, path, body, onProgress) {
  for (;;) {
    const answer = await exchange(method, path, body, onProgress);
    if (answer.status === 200) return answer;
    const status = await answer.response
      .text()
      .then(JSON.parse)
      .catch(() => undefined);
    const message = status?.description ?? `The service answered ${answer.status}, without a Status.`;
    if (answer.status !== 401 || !(await askForKey(message))) throw Object.assign(new Error(message), { status });
  }
}

export const json = async (...parts) => JSON.parse(await (await request(...parts)).response.text());

export function form(parts) {
  const body = new FormData();
  for (const [name, part] of Object.entries(parts)) {
    if (part) body.append(name, part instanceof Blob ? part : JSON.stringify(part));
  }
  return body;
}

/** Of the file that holds outputs with these TensorInfos. */
export function suffixFor(infos) {
  const [only, ...others] = Object.values(infos);
  return others.length ? "npz" : ({ raw: "bin", hex: "hex" }[only?.encoding] ?? "npy");
}

export async function compute(path, parts) {
  const answer = await request("POST", path, form(parts));
  const header = (name) => answer.getResponseHeader(name);
  const infos = JSON.parse(header("Opwright-Outputs"));
  const [only] = Object.keys(infos);
  const bare = ["bin", "hex"].includes(suffixFor(infos));
  const tensors = bare ? { [only]: await readTensor(answer.response) } : await readTensors(answer.response, only);
  for (const [name, tensor] of Object.entries(tensors)) {
    const info = infos[name] ?? tensor.info;
    tensors[name] = Object.assign(bare ? tensor : tensor.as(info.dtype), { info });
  }
  return {
    tensors,
    file: answer.response,
    suffix: Object.keys(tensors).length > 1 ? "npz" : suffixFor(infos),
    kernel: header("Opwright-Kernel"),
    milliseconds: /compute;dur=([\d.]+)/.exec(header("Server-Timing"))?.[1],
  };
}
