// Copy and download. Each gives the text as it is shown.

import { apiKey, askForKey } from "./api-key.js";
import { fetchSubtitles } from "./server/requests.js";
import { shownParts } from "./settings/all.js";
import { plainText, subtitleSource } from "./text/paragraphs.js";
import { byId, copyAndSay, element } from "./view/dom.js";
import { showFault } from "./view/notice.js";

const TYPES = { txt: "text/plain", srt: "application/x-subrip", vtt: "text/vtt" };
const chooser = byId("subtitled");
let listed = "";

export function wireExports(transcript) {
  byId("copy").onclick = () => copyAndSay(plainText(transcript.worded, shownParts()), "copy-label");
  for (const button of document.querySelectorAll("[data-format]")) {
    button.onclick = () => download(transcript, button.dataset.format);
  }
}

/** Subtitles are timed from one recording's start, so the user chooses where there are several. */
export function enableExports({ worded }) {
  for (const button of document.querySelectorAll("#copy, [data-format]")) button.disabled = !worded.length;
  const ids = worded.map((recording) => recording.id).join();
  if (ids === listed) return;
  listed = ids;
  chooser.replaceChildren(...worded.map((recording, at) => new Option(`${at + 1}. ${recording.title}`)));
  chooser.selectedIndex = worded.length - 1;
  byId("subtitled-row").hidden = worded.length < 2;
}

async function download(transcript, extension) {
  const { worded } = transcript;
  const recording = worded[chooser.selectedIndex];
  if (!recording) return;
  const file = extension === "txt" && worded.length > 1 ? null : recording.file;
  const name = `${file?.name.replace(/\.[^.]*$/, "") || "transcript"}.${extension}`;
  try {
    const text = extension === "txt"
      ? `${plainText(worded, shownParts())}\n`
      : await fetchSubtitles(subtitleSource(recording, shownParts()), extension, apiKey);
    const href = URL.createObjectURL(new Blob([text], { type: `${TYPES[extension]};charset=utf-8` }));
    element("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (fault) {
    const retry = () => download(transcript, extension);
    if (fault.code === "unauthorized") askForKey({ refused: apiKey !== "", onKey: retry });
    else showFault(fault, retry);
  }
}
