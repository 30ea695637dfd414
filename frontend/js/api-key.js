// The API key, asked for in a dialog and kept until the tab closes.

import { byId, setText } from "./view/dom.js";
import { recall, remember } from "./storage.js";

export let apiKey = recall("sessionStorage", "api-key") ?? "";

/** Calls `onKey` inside the click that submits the key, where a browser lets audio start. */
export function askForKey({ refused = false, onKey = () => {} } = {}) {
  setText("key-hint", refused ? "That key was refused. Try another." : "It is kept until you close this tab.");
  byId("key").value = "";
  byId("key-cancel").onclick = () => byId("key-dialog").close();
  byId("key-form").onsubmit = () => {
    apiKey = byId("key").value.trim();
    remember("sessionStorage", "api-key", apiKey);
    onKey();
  };
  byId("key-dialog").showModal();
}
