// The clock, the level, the timeline and the latency, as they follow a take.

import { byId } from "./dom.js";
import { LatencyMeter } from "./latency.js";
import { showClock, showLatency, showLevel, showStatus } from "./status.js";
import { Timeline } from "./timeline.js";

const CAUGHT_UP_SECONDS = 1;
// At full speed, the committed time stands still during silence. So the clock never trails the decoded time by more than this.
const WINDOW_SECONDS = 30;

const timeline = new Timeline(byId("timeline"));
const latency = new LatencyMeter();

export function resetGauges(startSeconds = 0) {
  timeline.reset(startSeconds);
  latency.reset();
  showLatency();
  showClock(0, null);
}

export function gaugeAudio(samples, take) {
  timeline.followsWords = !take.source.isRealTime;
  timeline.addAudio(samples, take.source.sampleRate);
  showLevel(samples, take.source.sampleRate);
  if (take.source.isRealTime) showClock(take.heardSeconds, take.source.duration);
}

export function gaugeEvent(event, take) {
  if (event.audio_time <= take.repeatsUntil) return;
  timeline.apply(event);
  const { isRealTime, duration } = take.source;
  const timed = take.state === "live" && isRealTime;
  if (event.type === "commit" && timed) {
    latency.add(event, take.nowSeconds);
    showLatency(latency.median);
  } else if (event.type === "lag" && timed) {
    const behind = Math.round(take.heardSeconds - take.decodedSeconds); // some of it may not have been sent yet
    showStatus(event.seconds < CAUGHT_UP_SECONDS ? take.source.activity : `${behind} s behind`);
  } else if (event.type === "progress" && !isRealTime) {
    showClock(Math.max(event.committed, event.decoded - WINDOW_SECONDS), duration);
  } else if (event.type === "done") {
    showClock(take.heardSeconds, duration && take.heardSeconds); // a header's length is often a little off
  } else if (event.type === "configured") {
    latency.reset(); // the figure shown stays until the first word under the new setting
  }
}
