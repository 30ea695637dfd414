// What the page says about itself: its state, the input level and the latency.

import { byId, setText } from "./dom.js";
import { clockText } from "./timeline.js";

const QUIETEST_DB = -60;
const METER_FALL_PER_SECOND = 150;
const BUTTON_LABELS = { idle: "Start listening", opening: "Cancel", finishing: "Finishing…" };

let levelPercent = 0;

export function showState(state, statusText) {
  document.body.dataset.state = state;
  setText("record-label", BUTTON_LABELS[state] ?? "Stop");
  byId("choose-file").disabled = state !== "idle";
  showStatus(statusText);
  if (state !== "live") setLevel(0);
}

export function showStatus(text) {
  setText("status", text);
}

export function showAudio(samples, take) {
  const power = samples.reduce((sum, sample) => sum + sample * sample, 0) / samples.length;
  const percent = 100 * (1 - (10 * Math.log10(power)) / QUIETEST_DB);
  const fallen = levelPercent - (METER_FALL_PER_SECOND * samples.length) / take.source.sampleRate;
  setLevel(Math.min(100, Math.max(0, percent || 0, fallen)));
  const total = take.source.duration === null ? "" : ` / ${clockText(take.source.duration)}`;
  setText("clock", clockText(take.heardSeconds) + total);
}

export function showLatency(median) {
  setText("latency", median ? `${median.totalMs}` : "–");
  byId("latency").classList.toggle("unmeasured", !median);
  setText("latency-waiting", median ? `${median.waitingMs} ms` : "–");
  setText("latency-working", median ? `${median.totalMs - median.waitingMs} ms` : "–");
}

function setLevel(percent) {
  levelPercent = percent;
  byId("meter").style.setProperty("--level", `${percent}%`);
  byId("meter").ariaValueNow = Math.round(percent);
}
