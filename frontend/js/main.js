// Joins the controls to the recorder, and the transcript to its views.

import { askForKey } from "./api-key.js";
import { shareCaptions, wireCaptions } from "./captions/share.js";
import { wireControls } from "./controls.js";
import { enableExports, wireExports } from "./export.js";
import { Fault } from "./fault.js";
import { Recorder } from "./recorder.js";
import { fetchServerInfo } from "./server/requests.js";
import { adoptServerInfo, shownParts, wireSettings } from "./settings/all.js";
import { showFoundLanguage } from "./settings/language.js";
import { guessOf } from "./text/paragraphs.js";
import { Transcript } from "./text/transcript.js";
import { byId, setText } from "./view/dom.js";
import { Follower } from "./view/follower.js";
import { resetGauges } from "./view/gauges.js";
import { hideNotice, showFault, showNotice } from "./view/notice.js";
import { askForName } from "./view/rename.js";
import { TextView } from "./view/text.js";

const transcript = new Transcript();
// The server may have been started again with another model.
const recorder = new Recorder(transcript, (event) => event.type === "ready" && event.model !== model && meetServer().catch(() => {}));
const follower = new Follower(byId("text"), byId("newest"));
const view = new TextView(byId("text"), (recording, person) =>
  askForName(recording.names[person], (name) => {
    recording.rename(person, name);
    transcript.changed();
  }),
);
let model = null;

async function meetServer() {
  const info = await fetchServerInfo();
  adoptServerInfo(info);
  setText("model", (model = info.model));
  recorder.needsKey = info.needs_key;
  byId("model").hidden = false;
  byId("change-key").hidden = !info.needs_key;
  draw();
}

function draw() {
  const last = transcript.recordings.at(-1);
  follower.around(() => {
    const paragraphs = view.draw(transcript.recordings, shownParts());
    if (recorder.take) shareCaptions(last, last.isEmpty ? [] : paragraphs, guessOf(last, shownParts()));
  });
  showFoundLanguage(transcript.worded.at(-1)?.words.at(-1).language);
  enableExports(transcript);
  byId("clear").disabled = transcript.recordings.every((recording) => recording.isEmpty);
  byId("undo").hidden = !transcript.cleared.length;
}

/** A live take changes in mid-stream where it can. A file is better heard again from its start. */
function applyToRecording(changes) {
  if (changes) recorder.take?.configure(changes);
  const { file } = recorder;
  if (file && transcript.worded.some((recording) => recording.isOf(file))) {
    const offer = new Fault("Use this for the whole file?", `The new text takes the place of that of ${file.name}.`, "again");
    showNotice(offer, { label: "Transcribe again", run: () => recorder.hearAgain() }, true);
  } else if (recorder.take && !changes) {
    showNotice(new Fault("This applies from the next start.", "Stop, and start again. Your text is kept."), null, true);
  }
}

transcript.addEventListener("change", draw);
transcript.addEventListener("unsaved", () =>
  showFault(new Fault("This text would not outlast a reload.", "The browser has no room for it. Save it with Text.")),
);
byId("change-key").onclick = () => askForKey();
byId("clear").onclick = () => {
  transcript.clear();
  hideNotice("again");
  byId("undo").focus();
  if (!recorder.take) resetGauges();
};
byId("undo").onclick = () => {
  transcript.undoClear();
  byId("text").focus();
};
wireControls(recorder);
wireExports(transcript);
wireSettings({
  onConfigure: (changes) => recorder.take?.configure(changes),
  onRecognition: applyToRecording,
  onShown: draw,
  onPaced: (paced) => recorder.take?.setPaced(paced),
});
wireCaptions();
draw();
const unfinished = transcript.worded.findLast((recording) => recording.unfinished);
if (unfinished) {
  const offer = new Fault(`${unfinished.title} was cut short.`, "Open it again, and it goes on from its last word.");
  showNotice(offer, { label: "Open it", run: () => byId("file").click() }, true);
}
meetServer().catch((fault) => showFault(fault, () => location.reload()));
