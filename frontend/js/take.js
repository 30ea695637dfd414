// One run from Start to the last word: an audio source joined to a stream on the server.

import { Connection } from "./connection.js";

export class Take {
  /** "connecting", "live", "finishing" (the audio has ended; the last words are coming) or "idle". */
  state = "connecting";
  heardSeconds = 0;
  #heardAtMs = performance.now();
  #connection;
  #handlers;
  #fault = null;

  /** `handlers` has onAudio(samples), onEvent(event), onState(state) and onClose(fault or null). */
  constructor(source, { settings, apiKey, paced }, handlers) {
    this.source = source;
    this.#handlers = handlers;
    this.#connection = new Connection({
      settings: { ...settings, sample_rate: source.sampleRate, channels: source.channels },
      apiKey,
      onEvent: (event) => this.#onEvent(event),
      onClose: (fault) => {
        source.stop();
        this.state = "idle";
        handlers.onClose(fault ?? this.#fault);
      },
    });
    source.start({ paced, onAudio: (samples) => this.#onAudio(samples), onEnd: (fault) => this.finish(fault) });
  }

  /** The stream time being spoken now; it runs on between blocks of audio. */
  get nowSeconds() {
    return this.heardSeconds + (performance.now() - this.#heardAtMs) / 1000;
  }

  setLookAhead(ms) {
    if (this.state !== "finishing") this.#connection.sendControl({ type: "configure", look_ahead_ms: ms });
  }

  finish(fault = null) {
    if (this.state === "finishing" || this.state === "idle") return;
    this.#fault = fault;
    this.source.stop();
    this.#connection.sendControl({ type: "end" });
    this.#enter("finishing");
  }

  abandon() {
    this.#connection.close();
  }

  #onAudio(samples) {
    this.heardSeconds += samples.length / this.source.channels / this.source.sampleRate;
    this.#heardAtMs = performance.now();
    this.#handlers.onAudio(samples);
    this.#connection.sendAudio(samples);
  }

  #onEvent(event) {
    if (event.type === "ready" && this.state === "connecting") this.#enter("live");
    this.#handlers.onEvent(event);
    if (event.type === "progress") this.source.noteDecoded?.(event.decoded);
  }

  #enter(state) {
    this.state = state;
    this.#handlers.onState(state);
  }
}
