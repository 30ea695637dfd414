// The messages at the top of the page. Each has a topic, and replaces the last message on that topic.

import { PageError } from "../errors.js";
import { byId, element, setText } from "./dom.js";

const PASSING_TOPICS = new Set(["connection", "file"]); // these need no action, so they leave the options dialog open
const shown = new Map(); // by node: { topic, calm, holds }

/**
 * `action` is { label, run }, and becomes the message's button. A `calm` message is not styled as an error. The message is
 * hidden once `holds()` returns false. With `adds`, earlier messages on the same topic stay.
 */
export function showNotice(topic, error, { action = null, calm = false, holds = () => true, adds = false } = {}) {
  if (!(error instanceof PageError)) {
    console.error(error);
    error = new PageError("Something went wrong in the page.", "Reload it. Your text is kept.");
  }
  if (!adds) hideNotices(topic);
  if (!calm && !PASSING_TOPICS.has(topic)) byId("options").close(); // it may cover the message
  const button = (className, label, run) => element("button", { className, type: "button", onclick: () => (hide(node), run?.()) }, label);
  const node = element(
    "div",
    { className: calm ? "notice calm" : "notice" },
    element("p", { role: "alert" }, element("strong", {}, error.title), " ", element("span", {}, error.message)),
    action ? button("plain", action.label, action.run) : "",
    button("quiet", "Dismiss", () => hideNotices(topic)),
  );
  shown.set(node, { topic, calm, holds });
  byId("notices").prepend(node);
  labelDismissals();
  markStatus();
}

export function showError(topic, error, retry = null, more = {}) {
  showNotice(topic, error, { action: retry && { label: error.code === "lost" ? "Reconnect" : "Try again", run: retry }, ...more });
}

export function hideNotices(...topics) {
  shown.forEach(({ topic }, node) => topics.includes(topic) && hide(node));
}

/** Hides the messages whose cause has gone. */
export function reviewNotices() {
  shown.forEach(({ holds }, node) => holds() || hide(node));
}

function hide(node) {
  // The focus moves to the text. On the Start button, the key that was just pressed could start the microphone.
  if (node.contains(document.activeElement)) byId("text").focus({ preventScroll: true });
  node.remove();
  shown.delete(node);
  labelDismissals();
  if (!markStatus() && document.body.dataset.state === "idle") setText("status", "Ready");
}

/** A queue may leave a message for each of its files, and one press dismisses them all. */
function labelDismissals() {
  const topics = [...shown.values()].map(({ topic }) => topic);
  shown.forEach(({ topic }, node) => {
    node.lastChild.textContent = topics.indexOf(topic) < topics.lastIndexOf(topic) ? "Dismiss all" : "Dismiss";
  });
}

/** Marks the status if an error is shown, and returns whether one is. */
function markStatus() {
  return byId("status").classList.toggle("error", [...shown.values()].some(({ calm }) => !calm));
}
