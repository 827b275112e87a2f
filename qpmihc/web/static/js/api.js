// Requests to the server.

import { element } from "./dom.js";
import { ask } from "./messages.js";

const ROOT = new URL("../", import.meta.url);
const TRIES_WHEN_BUSY = 20;

if (location.hash.startsWith("#token=")) {
  localStorage.setItem("token", location.hash.slice("#token=".length));
  history.replaceState(null, "", location.pathname);
}

async function askForToken() {
  const input = element("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const extra = element("label", { className: "field" }, "Access token", input);
  const text = "This server needs its access token. Ask the person who started it.";
  await ask("Sign in", text, "Continue", { cancel: false, extra });
  localStorage.setItem("token", input.value.trim());
}

/** The server's answer, whatever its status. A file is sent as it is, and anything else as JSON. */
export async function send(path, body) {
  const isFile = body instanceof Blob;
  const headers = { "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  if (localStorage.getItem("token")) headers.Authorization = `Bearer ${localStorage.getItem("token")}`;
  const options = body === undefined ? {} : { method: "POST", body: isFile ? body : JSON.stringify(body) };
  const response = await fetch(new URL(path, ROOT), { headers, ...options }).catch(() => {
    throw new Error("The server does not answer. Check that qpmihc serve is running.");
  });
  if (response.status !== 401) return response;
  await askForToken();
  return send(path, body);
}

/** The server's answer, or an error with its message. */
export async function request(path, body, triesLeft = TRIES_WHEN_BUSY) {
  const response = await send(`api/${path}`, body);
  if (response.ok) return response;
  if (response.status === 503 && triesLeft > 1) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    return request(path, body, triesLeft - 1);
  }
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.detail ?? `The server failed, with status ${response.status}.`);
}

export const json = async (path, body) => (await request(path, body)).json();
export const blob = async (path, body) => (await request(path, body)).blob();
