// The language menu, which also shows the language that was found, and the languages to detect among.

import { recall, remember } from "../storage.js";
import { byId, element } from "../view/dom.js";
import { Field } from "./field.js";

const names = new Intl.DisplayNames(["en"], { type: "language" });
// Chromium has no names for the first two. Its names for the others would not sort next to Chinese.
const OWN_NAMES = { ba: "Bashkir", bo: "Tibetan", "zh-Hans": "Chinese, simplified", "zh-Hant": "Chinese, traditional" };
const nameOf = (code) => OWN_NAMES[code] ?? names.of(code);
const language = new Field("language");
let expected = [];
let onExpected = () => {};

export function wireLanguage(onChange) {
  onExpected = () => language.value === "auto" && onChange();
  language.onChange(onChange);
  byId("expect").onchange = ({ target }) => {
    expect([...expected, target.value]);
    target.selectedIndex = 0;
  };
}

export function adoptLanguages({ languages, settings }) {
  const options = (codes) => codes.map((code) => new Option(nameOf(code), code)).sort((a, b) => a.text.localeCompare(b.text));
  const own = settings.language?.split(",") ?? [];
  const scripts = languages.includes("zh") ? ["zh-Hans", "zh-Hant"] : [];
  language.element.replaceChildren(new Option("Detect", "auto"), ...options([...languages, ...scripts]));
  language.restore(own.length === 1 ? own[0] : "auto");
  byId("expect").replaceChildren(new Option("Add a language", ""), ...options(languages));
  byId("expect-row").hidden = languages.length < 2;
  const wanted = recall("localStorage", "expected")?.split(",") ?? (own.length > 1 ? own : []);
  expected = wanted.filter((code) => languages.includes(code));
  drawExpected();
}

export function languageSetting() {
  return language.value === "auto" ? expected.join() || "auto" : language.value;
}

/** The browser's languages that the server knows, unless the server sets `likely_language` itself. */
export function likelyLanguages({ languages, settings }) {
  const codes = new Set(navigator.languages.map((tag) => tag.split("-")[0]));
  return settings.likely_language ?? languages.filter((code) => codes.has(code)).join();
}

export function expectedNames() {
  return language.value === "auto" ? expected.map(nameOf) : [];
}

export function showFoundLanguage(code) {
  const [detect] = language.element.options;
  const text = code && language.value === "auto" ? `${nameOf(code)} (detected)` : "Detect";
  if (detect.text !== text) detect.text = text;
}

function expect(codes) {
  expected = [...new Set(codes)].filter(Boolean);
  remember("localStorage", "expected", expected.join());
  drawExpected();
  // Candidates have no effect while the language is fixed, so switch to detection.
  if (expected.length) remember("localStorage", "language", (language.element.value = "auto"));
  onExpected();
}

function drawExpected() {
  const chip = (code) => {
    const onclick = () => {
      expect(expected.filter((each) => each !== code));
      byId("expect").focus();
    };
    return element("button", { className: "chip", type: "button", ariaLabel: `Remove ${nameOf(code)}`, onclick }, `${nameOf(code)} ×`);
  };
  byId("expected").replaceChildren(...expected.map(chip));
}
