// The transcript's toolbar: copy and download.

import { apiKey, askForKey } from "./api-key.js";
import { fetchSubtitles } from "./connection.js";
import { byId, setText } from "./view/dom.js";
import { hideFault, showFault } from "./view/status.js";

const TYPES = { txt: "text/plain", srt: "application/x-subrip", vtt: "text/vtt" };

export function wireExports(transcript) {
  byId("copy").onclick = async () => {
    setText("copy-label", (await copy(transcript.text)) ? "Copied" : "Not copied");
    byId("copy-label").classList.remove("wide");
    setTimeout(() => {
      setText("copy-label", "Copy");
      byId("copy-label").classList.add("wide");
    }, 1500);
  };
  for (const button of document.querySelectorAll("[data-format]")) {
    button.onclick = () => download(transcript, button.dataset.format);
  }
}

export function enableExports(transcript) {
  for (const button of byId("exports").children) {
    button.disabled = button.id === "clear" ? transcript.isEmpty : transcript.parts.length === 0;
  }
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page served over plain HTTP has no clipboard API.
    document.addEventListener("copy", (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    }, { once: true });
    return document.execCommand("copy");
  }
}

async function download(transcript, extension) {
  const retry = () => {
    hideFault();
    download(transcript, extension);
  };
  const stem = transcript.fileName?.replace(/\.[^.]*$/, "") || "transcript";
  try {
    const text = extension === "txt" ? `${transcript.text}\n` : await fetchSubtitles(transcript.parts, extension, apiKey);
    const href = URL.createObjectURL(new Blob([text], { type: `${TYPES[extension]};charset=utf-8` }));
    Object.assign(document.createElement("a"), { href, download: `${stem}.${extension}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (fault) {
    if (fault.code === "unauthorized") askForKey({ refused: apiKey !== "", onKey: retry });
    else showFault(fault, retry);
  }
}
