// The clock, the level, the timeline and the latency, as they follow a take.

import { byId, setText } from "./dom.js";
import { LatencyMeter } from "./latency.js";
import { showAudio, showLatency, showStatus } from "./status.js";
import { Timeline } from "./timeline.js";

const CAUGHT_UP_SECONDS = 1;

const timeline = new Timeline(byId("timeline"));
const latency = new LatencyMeter();

export function resetGauges(startSeconds = 0) {
  timeline.reset(startSeconds);
  latency.reset();
  showLatency();
  setText("clock", "0:00");
}

export function gaugeAudio(samples, take) {
  timeline.followsDecoder = !take.source.paced;
  timeline.addAudio(samples, take.source.sampleRate);
  showAudio(samples, take);
}

export function gaugeEvent(event, take) {
  timeline.apply(event);
  const timed = take.state === "live" && take.source.paced;
  if (event.type === "commit" && timed) {
    latency.add(event, take.nowSeconds);
    showLatency(latency.median);
  } else if (event.type === "lag" && timed) {
    showStatus(event.seconds < CAUGHT_UP_SECONDS ? take.source.activity : `${Math.round(event.seconds)} s behind`);
  } else if (event.type === "configured") {
    latency.reset(); // the figure shown stays until the first word under the new setting
  }
}
