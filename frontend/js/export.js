// Copy and download. Each gives the text as it is shown, for one recording or for all of them.

import { apiKey, askForKey } from "./api-key.js";
import { fetchSubtitles } from "./server/requests.js";
import { shownParts } from "./settings/all.js";
import { Field } from "./settings/field.js";
import { plainText, subtitleSource } from "./text/paragraphs.js";
import { byId, copyAndSay, element } from "./view/dom.js";
import { hideNotices, showError } from "./view/notice.js";

const TYPES = { txt: "text/plain", srt: "application/x-subrip", vtt: "text/vtt" };
const BETWEEN_DOWNLOADS_MS = 200; // Chromium drops every download after the tenth in a burst
const chooser = byId("exported");
const timestamps = new Field("timestamps");
let listed = "";

export function wireExports(transcript) {
  const chosen = () => transcript.withWords.filter((recording) => chooser.value === "all" || chooser.value === `${recording.id}`);
  byId("copy").onclick = () => {
    const texts = chosen().map((recording, _, all) => (all.length > 1 ? `# ${recording.title}\n\n` : "") + textOf(recording));
    copyAndSay(texts.join("\n\n"), "copy-label");
  };
  for (const button of document.querySelectorAll("[data-format]")) {
    button.onclick = () => download(chosen(), button.dataset.format);
  }
}

export function enableExports({ withWords }) {
  for (const button of document.querySelectorAll("#copy, [data-format]")) button.disabled = !withWords.length;
  const ids = withWords.map((recording) => recording.id).join();
  if (ids === listed) return;
  listed = ids;
  const { value } = chooser;
  const option = ({ title, id }, at) => new Option(`${at + 1}. ${title}`, id, false, value === `${id}`);
  chooser.replaceChildren(new Option("All, a file for each", "all"), ...withWords.map(option));
  byId("exported-row").hidden = withWords.length < 2;
  byId("text-foot").hidden = !withWords.length;
}

function textOf(recording) {
  return plainText(recording, shownParts(), timestamps.value);
}

async function download([recording, ...rest], extension) {
  const name = `${recording.file?.name.replace(/\.[^.]*$/, "") || "transcript"}.${extension}`;
  if (extension !== "txt") hideNotices("export");
  try {
    const text = extension === "txt" ? `${textOf(recording)}\n` : await fetchSubtitles(subtitleSource(recording, shownParts()), extension, apiKey);
    const href = URL.createObjectURL(new Blob([text], { type: `${TYPES[extension]};charset=utf-8` }));
    element("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    if (rest.length) setTimeout(() => download(rest, extension), BETWEEN_DOWNLOADS_MS);
  } catch (error) {
    const retry = () => download([recording, ...rest], extension);
    if (error.code === "unauthorized") askForKey({ refused: apiKey !== "", onKey: retry });
    else showError("export", error, retry);
  }
}
