// The settings card. It starts from the server's defaults, and remembers what the user changes.

import { byId, setText } from "./view/dom.js";
import { recall, remember } from "./storage.js";

const [slider, language, play] = ["look-ahead", "language", "play"].map(byId);
let known = false;

export function wireSettings({ onLookAhead, onPaced }) {
  slider.value = recall("localStorage", "look-ahead-ms") ?? slider.value;
  play.checked = recall("localStorage", "play") !== "false";
  showLookAhead();
  slider.oninput = () => {
    showLookAhead();
    remember("localStorage", "look-ahead-ms", slider.value);
    onLookAhead(slider.valueAsNumber);
  };
  language.onchange = () => remember("localStorage", "language", language.value);
  play.onchange = () => {
    remember("localStorage", "play", play.checked);
    onPaced(play.checked);
  };
}

export function adoptServerInfo(info) {
  const names = new Intl.DisplayNames(["en"], { type: "language" });
  const options = info.languages.map((code) => new Option(names.of(code), code));
  options.sort((a, b) => a.text.localeCompare(b.text));
  language.replaceChildren(new Option("Detect", "auto"), ...options);
  const wanted = recall("localStorage", "language") ?? info.settings.language;
  language.value = info.languages.includes(wanted) ? wanted : "auto";
  slider.value = recall("localStorage", "look-ahead-ms") ?? info.settings.look_ahead_ms;
  showLookAhead();
  known = true;
}

/** Until the server has said what it offers, it chooses for itself. */
export function streamSettings() {
  return known ? { language: language.value, look_ahead_ms: slider.valueAsNumber } : {};
}

export function playsFiles() {
  return play.checked;
}

/** A stream keeps the language that it began with. */
export function lockLanguage(locked) {
  language.disabled = locked;
}

function showLookAhead() {
  setText("look-ahead-value", `${slider.value} ms`);
  slider.ariaValueText = `${slider.value} milliseconds`;
  slider.style.setProperty("--filled", `${(100 * slider.value) / slider.max}%`);
}
