// The dialog that names a speaker.

import { byId, setText } from "./dom.js";

export function askForName(current, onName) {
  setText("name-heading", `Rename ${current}`);
  byId("name").value = current;
  byId("name-cancel").onclick = () => byId("name-dialog").close();
  byId("name-form").onsubmit = () => onName(byId("name").value.toWellFormed().trim().replace(/\s+/g, " "));
  byId("name-dialog").showModal();
  byId("name").select();
}
