// All the settings, in the forms that the rest of the page needs. They start from the server's defaults.

import { canShareSound } from "../audio/devices.js";
import { byId, setText } from "../view/dom.js";
import { Field } from "./field.js";
import { adoptLanguages, expectedNames, languageSetting, likelyLanguages, wireLanguage } from "./language.js";
import { adoptListLimits, keyterms, replacements } from "./lists.js";
import { lookAhead, play, showLookAhead } from "./quick.js";

for (const option of byId("source").options) option.disabled = option.value !== "microphone" && !canShareSound();
byId("source-hint").hidden = canShareSound();

const DICTATION_ENDPOINT_MS = 1500; // as in `ced listen`: a pause to think must not bring a full stop

const IDS = ["source", "dictation", "speakers", "max-speakers", "english", "revise"];
const [source, dictation, speakers, maxSpeakers, english, revise] = IDS.map((id) => new Field(id));
let server = null;

/**
 * `onConfigure(changes)` is called for a change of latency, and `onRecognition(changes)` for a setting that changes the words.
 * Its `changes` are null if a running stream cannot apply them. `onShown()` is called for a setting that shows or hides text,
 * and `onPlayChange()` when files switch between playing and full speed.
 */
export function wireSettings({ onConfigure, onRecognition, onShown, onPlayChange }) {
  lookAhead.element.addEventListener("input", () => {
    showLookAhead();
    onConfigure({ look_ahead_ms: Number(lookAhead.value) });
  });
  play.onChange(onPlayChange);
  wireLanguage(() => {
    summarise();
    onRecognition({ language: languageSetting() });
    onShown();
  });
  for (const list of [keyterms, replacements]) list.onChange(() => onRecognition(lists()));
  dictation.onChange(() => onRecognition(dictationSettings()));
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
  adoptListLimits(info);
  lookAhead.restore(info.settings.look_ahead_ms);
  dictation.restore(info.settings.dictation);
  speakers.restore(info.settings.speakers);
  english.element.disabled = !info.translates;
  byId("english-hint").hidden = info.translates;
  showLookAhead();
  summarise();
}

/** Until /v1/info has answered, the language and the look-ahead are left to the server. */
export function streamSettings(isRealTime) {
  return {
    ...(server && { likely_language: likelyLanguages(server) }),
    // The server's default language may include a script, which would be lost if the page sent the bare code.
    ...(server && languageSetting() !== server.settings.language && { language: languageSetting() }),
    ...(speakers.value && maxSpeakers.value && { max_speakers: maxSpeakers.value }),
    lists: lists(),
    speakers: speakers.value,
    translate: translates(),
    dictation: dictation.value,
    ...(isRealTime ? { revise: revise.value } : { finished: true, early_speakers: speakers.value }),
    ...(isRealTime && server && { look_ahead_ms: Number(lookAhead.value), ...dictationSettings() }),
  };
}

export const shownParts = () => ({ speakers: speakers.value, english: english.value });
export const mostSpeakers = () => Number(maxSpeakers.value) || Infinity;
export const playsFiles = () => play.value;
export const soundSource = () => source.value;

export function turnOff(id) {
  if (byId(id).checked) byId(id).click();
}

function lists() {
  return { extra_keyterms: keyterms.items, extra_replace: replacements.items };
}

function dictationSettings() {
  const endpoint = server && { endpoint_ms: Math.max(server.settings.endpoint_ms, dictation.value ? DICTATION_ENDPOINT_MS : 0) };
  return { dictation: dictation.value, ...endpoint };
}

function translates() {
  return english.value !== "off" && !english.element.disabled;
}

/** Lists the options that are on beside their button, so that the user can see what is in force. */
function summarise() {
  const counted = ({ items: { length } }, noun) => length > 0 && `${length} ${noun}${length > 1 ? "s" : ""}`;
  const on = [
    source.value !== "microphone" && source.element.selectedOptions[0].text,
    ...expectedNames(),
    counted(keyterms, "key term"),
    counted(replacements, "replacement"),
    dictation.value && "Dictation",
    speakers.value && "Speakers",
    translates() && "Translation",
    revise.value && "Second pass",
    byId("share-captions").checked && "Captions",
  ];
  setText("options-summary", on.filter(Boolean).join(" · "));
  byId("max-speakers-row").hidden = !speakers.value;
  byId("captions-english-row").hidden = !translates();
}
