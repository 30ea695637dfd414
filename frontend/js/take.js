// One run from Start to the last word: an audio source joined to a stream on the server.

import { Stream } from "./server/stream.js";
import { shifted } from "./text/words.js";

export class Take {
  /** "connecting", "live", "finishing" (the audio has ended; the last words are coming) or "idle". */
  state = "connecting";
  /** Like the times in its events, this counts from the source's start, wherever the take began. */
  heardSeconds;
  #heardAtMs = performance.now();
  #stream;
  #handlers;
  #fault = null;

  /** `handlers` has onAudio(samples), onEvent(event), onState(state) and onClose(fault or null). */
  constructor(source, { settings, apiKey, paced }, handlers) {
    this.source = source;
    this.heardSeconds = source.startSeconds;
    this.#handlers = handlers;
    this.#stream = new Stream({
      settings: { ...settings, sample_rate: source.sampleRate, encoding: source.encoding },
      apiKey,
      onEvent: (event) => this.#onEvent(shifted(event, source.startSeconds)),
      onClose: (fault) => {
        source.stop();
        this.state = "idle";
        handlers.onClose(fault ?? this.#fault);
      },
    });
    source.start({
      paced,
      onAudio: (samples) => this.#onAudio(samples),
      onEnd: (fault) => this.finish(fault),
      onBreak: (fault) => this.abandon(fault),
    });
  }

  /** The time being spoken now; it runs on between blocks of audio. */
  get nowSeconds() {
    return this.heardSeconds + (performance.now() - this.#heardAtMs) / 1000;
  }

  get #isHearing() {
    return this.state === "connecting" || this.state === "live";
  }

  configure(changes) {
    if (this.#isHearing) this.#stream.sendControl({ type: "configure", ...changes });
  }

  setPaced(paced) {
    if (this.#isHearing) this.source.setPaced?.(paced);
  }

  finish(fault = null) {
    if (!this.#isHearing) return;
    this.#fault = fault;
    this.source.stop();
    this.#stream.sendControl({ type: "end" });
    this.#enter("finishing");
  }

  abandon(fault = null) {
    this.#stream.close(fault);
  }

  #onAudio(samples) {
    this.heardSeconds += samples.length / this.source.sampleRate;
    this.#heardAtMs = performance.now();
    this.#handlers.onAudio(samples);
    this.#stream.sendAudio(samples);
  }

  #onEvent(event) {
    // A closing server would commit a word that is cut in half, and a file can be heard whole later.
    if (event.type === "closing" && this.#isHearing && this.source.noteRecognised) return this.abandon();
    if (event.type === "ready" && this.state === "connecting") this.#enter("live");
    this.#handlers.onEvent(event);
    if (event.type === "progress") this.source.noteRecognised?.(event.decoded);
  }

  #enter(state) {
    this.state = state;
    this.#handlers.onState(state);
  }
}
