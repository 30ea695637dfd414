// The one message at the top of the page.

import { Fault } from "../fault.js";
import { byId, setText } from "./dom.js";

let shown = null;

/** `action` is { label, run }, and becomes the message's button. A `calm` message reports no fault. */
export function showNotice(fault, action = null, calm = false) {
  if (!(fault instanceof Fault)) {
    console.error(fault);
    fault = new Fault("Something went wrong in the page.", "Reload it. Your text is kept.");
  }
  shown = fault;
  if (!calm) document.querySelectorAll("dialog[open]:not(#key-dialog)").forEach((dialog) => dialog.close());
  Object.assign(byId("notice"), { hidden: false, className: calm ? "notice calm" : "notice" });
  setText("notice-title", fault.title);
  setText("notice-detail", fault.message);
  setText("notice-action", action?.label ?? "");
  Object.assign(byId("notice-action"), { hidden: !action, onclick: () => (hideNotice(), action.run()) });
  byId("notice-dismiss").onclick = () => hideNotice();
  byId("status").classList.toggle("fault", !calm);
}

export function showFault(fault, retry = null) {
  showNotice(fault, retry && { label: fault.code === "lost" ? "Reconnect" : "Try again", run: retry });
}

/** With `code`, only a message of that kind is hidden. */
export function hideNotice(code = null) {
  if (!shown || (code && shown.code !== code)) return;
  shown = null;
  // Not to the button, where the key that was just pressed could start the microphone.
  if (byId("notice").contains(document.activeElement)) byId("text").focus({ preventScroll: true });
  byId("notice").hidden = true;
  byId("status").classList.remove("fault");
  if (document.body.dataset.state === "idle") setText("status", "Ready");
}
