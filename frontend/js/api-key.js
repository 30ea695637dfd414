// The API key, asked for in a dialog and kept until the tab closes.

import { byId, setText } from "./view/dom.js";
import { recall, remember } from "./storage.js";

export let apiKey = recall("sessionStorage", "api-key") ?? "";
const listeners = [];
let waiting = []; // callbacks that wait for the open dialog

/** Calls `listener` whenever the user gives a key, whichever part of the page asked for it. */
export function onNewKey(listener) {
  listeners.push(listener);
}

/** Calls `onKey` inside the click that submits the key, where a browser lets audio start. */
export function askForKey({ refused = false, onKey = () => {} } = {}) {
  const { open } = byId("key-dialog");
  waiting = open ? [...waiting, onKey] : [onKey];
  if (open) return;
  setText("key-hint", refused ? "That key was refused. Try another." : "It is kept until you close this tab.");
  byId("key").value = "";
  byId("key-cancel").onclick = () => byId("key-dialog").close();
  byId("key-form").onsubmit = () => {
    apiKey = byId("key").value.trim();
    remember("sessionStorage", "api-key", apiKey);
    [...listeners, ...waiting].forEach((listener) => listener());
  };
  byId("key-dialog").showModal();
}
