// The page's entry point. It connects the controls to the recorder, and the transcript to its views.

import { askForKey } from "./api-key.js";
import { shareCaptions, wireCaptions } from "./captions/share.js";
import { wireControls } from "./controls.js";
import { enableExports, wireExports } from "./export.js";
import { PageError } from "./errors.js";
import { Queue } from "./queue.js";
import { Recorder } from "./recorder.js";
import { fetchServerInfo } from "./server/requests.js";
import { adoptServerInfo, shownParts, wireSettings } from "./settings/all.js";
import { showFoundLanguage } from "./settings/language.js";
import { partialOf } from "./text/paragraphs.js";
import { Transcript } from "./text/transcript.js";
import { byId, setText } from "./view/dom.js";
import { Editor } from "./view/editor.js";
import { Follower } from "./view/follower.js";
import { resetGauges } from "./view/gauges.js";
import { hideNotices, reviewNotices, showError, showNotice } from "./view/notice.js";
import { askForName } from "./view/rename.js";
import { TextView } from "./view/text.js";

const transcript = new Transcript();
const recorder = new Recorder(transcript, {
  // The server may have been started again with another model.
  onEvent: (event) => event.type === "ready" && event.model !== model && loadServerInfo().catch(() => {}),
  onStart: () => queue.show(),
  onIdle: (isFinished) => {
    draw();
    if (isFinished) queue.next();
    else queue.show();
  },
});
const queue = new Queue(recorder, transcript);
const editor = new Editor(byId("text"), byId("edit"), () => transcript.changed());
const follower = new Follower(byId("text"), byId("newest"));
const view = new TextView(byId("text"), editor, (recording, person) =>
  askForName(recording.names[person], (name) => {
    recording.rename(person, name);
    transcript.changed();
  }),
);
let model = null;
// Drawing is scheduled by a message, since a hidden tab has no animation frames and slow timers, but its captions must go on.
const soon = new MessageChannel();
let isDrawn = true;

async function loadServerInfo() {
  const info = await fetchServerInfo();
  adoptServerInfo(info);
  setText("model", (model = info.model));
  hideNotices("server");
  recorder.needsKey = info.needs_key;
  byId("model").hidden = false;
  byId("change-key").hidden = !info.needs_key;
  draw();
}

/** Draws once for all the events that have come, since a long file can give thousands together. */
function drawSoon() {
  if (isDrawn) soon.port1.postMessage(null);
  isDrawn = false;
}

function draw() {
  isDrawn = true;
  const last = transcript.recordings.at(-1);
  follower.around(() => {
    const paragraphs = view.draw(transcript.recordings, shownParts());
    if (recorder.take) shareCaptions(last, last.isEmpty ? [] : paragraphs, partialOf(last, shownParts()));
  });
  showFoundLanguage(transcript.withWords.at(-1)?.words.at(-1).language);
  enableExports(transcript);
  byId("clear").disabled = transcript.recordings.every((recording) => recording.isEmpty);
  byId("undo").hidden = !transcript.cleared.length;
  reviewNotices();
}

/** A live take applies a change at once if it can. For a file, the page offers to transcribe it again from its start. */
function applyToRecording(changes) {
  if (changes) recorder.take?.configure(changes);
  const { file, take } = recorder;
  const hasText = () => recorder.take !== null || Boolean(transcript.textOf(file));
  if (file && hasText()) {
    const offer = new PageError("Use this for the whole file?", `The new text takes the place of that of ${file.name}, and of your corrections.`);
    const action = { label: "Transcribe again", run: () => queue.hearAgain(file) };
    showNotice("setting", offer, { action, calm: true, holds: hasText });
  } else if (take && !changes) {
    const advice = new PageError("This applies from the next start.", "Stop, and start again. Your text is kept.");
    showNotice("setting", advice, { calm: true, holds: () => recorder.take === take });
  }
}

soon.port2.onmessage = () => isDrawn || draw();
transcript.addEventListener("change", drawSoon);
transcript.addEventListener("room", () => {
  if (transcript.isSaved) hideNotices("storage");
  else showError("storage", new PageError("This text would not outlast a reload.", "The browser has no room for it. Save it with Text."));
});
byId("change-key").onclick = () => askForKey();
byId("clear").onclick = () => {
  transcript.clear();
  editor.turn(false);
  draw();
  byId("undo").focus();
  if (!recorder.take) resetGauges();
};
byId("undo").onclick = () => {
  transcript.undoClear();
  draw();
  byId("text").focus();
};
wireControls(recorder, queue);
wireExports(transcript);
wireSettings({
  onConfigure: (changes) => recorder.take?.configure(changes),
  onRecognition: applyToRecording,
  onShown: draw,
  onPlayChange: () => recorder.restartFile(),
});
wireCaptions();
draw();
const unfinished = transcript.withWords.findLast((recording) => recording.unfinished);
if (unfinished) {
  const offer = new PageError(`${unfinished.title} was cut short.`, "Open it again, and it goes on from its last word.");
  const holds = () => transcript.recordings.includes(unfinished);
  showNotice("take", offer, { action: { label: "Open it", run: () => byId("file").click() }, calm: true, holds });
}
loadServerInfo().catch((error) => showError("server", error, () => location.reload()));
