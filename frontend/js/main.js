// Joins the controls to a take, and a take's events to the views.

import { apiKey, askForKey } from "./api-key.js";
import { openAudioFile } from "./audio/file.js";
import { fetchServerInfo } from "./connection.js";
import { byId, setText } from "./view/dom.js";
import { enableExports, wireExports } from "./export.js";
import { Fault } from "./fault.js";
import { LatencyMeter } from "./view/latency.js";
import { openMicrophone } from "./audio/microphone.js";
import { adoptServerInfo, lockLanguage, playsFiles, streamSettings, wireSettings } from "./settings.js";
import { hideFault, showAudio, showFault, showLatency, showState, showStatus } from "./view/status.js";
import { Take } from "./take.js";
import { Timeline } from "./view/timeline.js";
import { Transcript } from "./view/transcript.js";

const CAUGHT_UP_SECONDS = 1;

const transcript = new Transcript(byId("text"));
const timeline = new Timeline(byId("timeline"));
const latency = new LatencyMeter();

let server = null;
let take = null;
let opening = null; // the source being opened, as a promise

async function meetServer() {
  server = await fetchServerInfo();
  adoptServerInfo(server);
  setText("model", server.model);
  byId("model").hidden = false;
  byId("change-key").hidden = !server.needs_key;
}

/** Starts a take from `file`, or from the microphone if that is null. */
async function start(file) {
  const retry = () => start(file);
  if (take || opening) return showFault(new Fault("One recording at a time.", "Stop this one first."));
  if (server?.needs_key && !apiKey) return askForKey({ onKey: retry });
  hideFault();
  enter("opening", file ? "Reading the file…" : "Opening the microphone…");
  const attempt = (opening = file ? openAudioFile(file) : openMicrophone());
  try {
    const source = await attempt;
    if (opening !== attempt) return source.stop();
    opening = null;
    begin(source, retry);
  } catch (fault) {
    if (opening && opening !== attempt) return;
    opening = null;
    enter("idle", file ? "Ready" : fault.code === "unreachable" ? "Disconnected" : "No microphone");
    showFault(fault, file ? null : retry);
  }
}

function begin(source, retry) {
  transcript.beginTake(source.name);
  timeline.reset();
  resetLatency();
  enter("connecting", "Connecting…");
  take = new Take(source, { settings: streamSettings(), apiKey, paced: playsFiles() }, {
    onAudio(samples) {
      timeline.followsDecoder = !source.paced;
      timeline.addAudio(samples, source.sampleRate);
      showAudio(samples, take);
    },
    onEvent,
    onState: (state) => enter(state, state === "live" ? liveText() : "Finishing…"),
    onClose(fault) {
      transcript.endTake(take.heardSeconds);
      take = null;
      enter("idle", fault ? "Disconnected" : "Ready");
      if (fault?.code === "unauthorized") askForKey({ refused: apiKey !== "", onKey: retry });
      else if (fault) showFault(fault, retry);
    },
  });
}

function onEvent(event) {
  transcript.apply(event);
  timeline.apply(event);
  enableExports(transcript);
  const timed = take.state === "live" && take.source.paced;
  if (event.type === "commit" && timed) {
    latency.add(event, take.nowSeconds);
    showLatency(latency.median);
  } else if (event.type === "lag" && timed) {
    showStatus(event.seconds < CAUGHT_UP_SECONDS ? liveText() : `${Math.round(event.seconds)} s behind`);
  } else if (event.type === "configured") {
    latency.reset(); // the figure shown stays until the first word under the new setting
  } else if (event.type === "error" && event.fatal === false) {
    showFault(new Fault("The server refused a change.", event.message));
  } else if (event.type === "ready" && !server) {
    meetServer().catch(() => {});
  }
}

function liveText() {
  return take.source.name === null ? "Listening" : "Transcribing";
}

function enter(state, statusText) {
  showState(state, statusText);
  lockLanguage(state !== "idle");
  byId("choose-file").disabled = state !== "idle";
}

function resetLatency() {
  latency.reset();
  showLatency();
}

function stop() {
  if (take?.state === "finishing") {
    take.abandon();
  } else if (take) {
    take.finish();
  } else if (opening) {
    opening = null;
    enter("idle", "Ready");
  }
}

function toggle() {
  if (take || opening) stop();
  else start(null);
}

function wireFiles() {
  byId("choose-file").onclick = () => byId("file").click();
  byId("file").onchange = ({ target }) => {
    if (target.files.length) start(target.files[0]);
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
    if (files.length > 1) showFault(new Fault("One file at a time.", "“ced transcribe” takes many."));
    else start(files[0]);
  });
}

addEventListener("keydown", (event) => {
  if (byId("key-dialog").open || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") stop();
  if (event.key === " " && !event.target.closest("button, select, [type=checkbox]")) {
    event.preventDefault();
    toggle();
  }
});

byId("record").onclick = toggle;
byId("change-key").onclick = () => askForKey();
byId("clear").onclick = () => {
  transcript.clear();
  enableExports(transcript);
  byId("record").focus();
  if (take) return;
  timeline.reset();
  resetLatency();
  setText("clock", "0:00");
};
wireFiles();
wireExports(transcript);
wireSettings({
  onLookAhead: (ms) => take?.setLookAhead(ms),
  onPaced: (paced) => take?.state !== "finishing" && take?.source.setPaced?.(paced),
});
meetServer().catch((fault) => showFault(fault, () => location.reload()));
