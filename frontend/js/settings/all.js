// Every setting, as the rest of the page needs it. They start from the server's defaults.

import { canShareSound } from "../audio/devices.js";
import { byId, setText } from "../view/dom.js";
import { Field } from "./field.js";
import { adoptKeytermLimits, keyterms, keytermsField } from "./keyterms.js";
import { adoptLanguages, expectedNames, languageSetting, likelyLanguages, wireLanguage } from "./language.js";
import { lookAhead, play, showLookAhead } from "./quick.js";

for (const option of byId("source").options) option.disabled = option.value !== "microphone" && !canShareSound();
byId("source-hint").hidden = canShareSound();

const [source, speakers, maxSpeakers, english, revise] = ["source", "speakers", "max-speakers", "english", "revise"].map((id) => new Field(id));
let server = null;

/**
 * `onConfigure(changes)` is for what a running stream can change, `onRecognition(changes)` for what would give
 * other words (with no changes if a stream cannot take it), and `onShown()` for what shows or hides text.
 */
export function wireSettings({ onConfigure, onRecognition, onShown, onPaced }) {
  lookAhead.element.addEventListener("input", () => {
    showLookAhead();
    onConfigure({ look_ahead_ms: Number(lookAhead.value) });
  });
  play.onChange(() => onPaced(play.value));
  wireLanguage(() => {
    summarise();
    onRecognition({ language: languageSetting() });
    onShown();
  });
  keytermsField.onChange(() => onRecognition({ keyterms: keyterms() }));
  for (const field of [speakers, maxSpeakers, english, revise]) {
    field.onChange(() => {
      onShown();
      if (field.value && field.value !== "off") onRecognition(null);
    });
  }
  byId("options").addEventListener("change", summarise);
  byId("open-options").onclick = () => byId("options").showModal();
  showLookAhead();
  summarise();
}

export function adoptServerInfo(info) {
  server = info;
  adoptLanguages(info);
  adoptKeytermLimits(info);
  lookAhead.restore(info.settings.look_ahead_ms);
  speakers.restore(info.settings.speakers);
  english.element.disabled = !info.translates;
  byId("english-hint").hidden = info.translates;
  showLookAhead();
  summarise();
}

/** Until the server has said what it offers, it chooses the language and the look-ahead for itself. */
export function streamSettings() {
  return {
    ...(server && { look_ahead_ms: Number(lookAhead.value), likely_language: likelyLanguages(server) }),
    // The server's own language may come with a script, which naming it again would lose.
    ...(server && languageSetting() !== server.settings.language && { language: languageSetting() }),
    ...(speakers.value && maxSpeakers.value && { max_speakers: maxSpeakers.value }),
    keyterms: keyterms(),
    speakers: speakers.value,
    translate: translates(),
    revise: revise.value,
  };
}

export const shownParts = () => ({ speakers: speakers.value, english: english.value });
export const playsFiles = () => play.value;
export const soundSource = () => source.value;

function translates() {
  return english.value !== "off" && !english.element.disabled;
}

/** Options that are on are named on their button, so that none acts unseen. */
function summarise() {
  const count = keyterms().length;
  const on = [
    source.value !== "microphone" && source.element.selectedOptions[0].text,
    ...expectedNames(),
    count > 0 && `${count} key term${count > 1 ? "s" : ""}`,
    speakers.value && "Speakers",
    translates() && "Translation",
    revise.value && "Second pass",
    byId("share-captions").checked && "Captions",
  ];
  setText("options-summary", on.filter(Boolean).join(" · "));
  byId("max-speakers-row").hidden = !speakers.value;
  byId("captions-english-row").hidden = !translates();
}
