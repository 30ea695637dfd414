// The ways to start and stop: the button, the keyboard, and opening or dropping files.

import { byId, setText } from "./view/dom.js";

const DOUBLE_PRESS_MS = 800;
const LAST_WORDS_MS = 3000; // after this wait for the last words, the button offers to stop without them

export function wireControls(recorder, queue) {
  wireButton(recorder);
  wireFiles(queue);
}

function wireButton(recorder) {
  const button = byId("record");
  let mayAbandon = null; // the take whose last words are overdue
  const press = () => {
    const { take } = recorder;
    if (button.ariaDisabled) return;
    if (!recorder.isBusy) return recorder.start(null);
    if (take?.state === "finishing" && take.source.isLive && take !== mayAbandon) return offerToAbandon(take);
    // The second half of a double press must neither drop the last words nor start the microphone.
    button.ariaDisabled = "true";
    setTimeout(() => (button.ariaDisabled = null), DOUBLE_PRESS_MS);
    if (take && take === mayAbandon) return recorder.abandon();
    recorder.stop();
    offerToAbandon(take);
  };
  const offerToAbandon = (take) =>
    setTimeout(() => {
      if (take?.state !== "finishing") return;
      mayAbandon = take;
      setText("record-label", "Stop now");
    }, LAST_WORDS_MS);

  button.onclick = (event) => event.detail < 2 && press();
  addEventListener("keydown", (event) => {
    if (document.querySelector("dialog[open]") || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape") {
      recorder.stop();
      offerToAbandon(recorder.take);
    } else if (event.key === " " && !event.shiftKey && event.target.matches("body, [type=range]")) {
      event.preventDefault();
      press();
    }
  });
}

function wireFiles(queue) {
  byId("choose-file").onclick = () => byId("file").click();
  byId("file").onchange = ({ target }) => {
    queue.add([...target.files]);
    target.value = ""; // so that the same file can be chosen again
  };
  const dragging = (on) => document.body.classList.toggle("dragging", on);
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    dragging(true);
  });
  addEventListener("dragleave", (event) => event.relatedTarget || dragging(false));
  addEventListener("drop", (event) => {
    const { files } = event.dataTransfer;
    dragging(false);
    if (!files.length) return;
    event.preventDefault();
    queue.add([...files]);
  });
}
