// A take is one run from Start to the last word. It sends the sound of an audio source to a stream on the server.
// Live sound cannot be read again, so its take keeps the sound through an outage and goes on in a new stream.

import { Backlog } from "./audio/backlog.js";
import { Stream } from "./server/stream.js";
import { HEARD_AGAIN_SECONDS } from "./text/splice.js";
import { shifted } from "./text/words.js";

export const MAX_BEHIND_MINUTES = 5;
const IN_FLIGHT_SECONDS = 30; // sound is sent this far ahead of the server's progress, so pings never queue behind it
const RETRY_MS = 1000;
const MAX_RETRIES = 300; // in a row without progress, so sound that brings down every server is not sent for ever
const RETRIED = new Set(["lost", "unreachable", "busy", "shutting_down"]);

export class Take {
  /** "connecting", "live", "finishing" (the audio has ended; the last words are coming) or "idle". */
  state = "connecting";
  /** These times, and those in events, count from the start of the source, even if the take resumed in its middle. */
  heardSeconds;
  decodedSeconds;
  /** Events up to this time repeat those of an earlier stream. */
  repeatsUntil = -1;
  isCutOff = false;
  #heardAtMs = performance.now();
  #backlog;
  #stream = null;
  #sendableUntil;
  #handlers;
  #error = null;
  #isDictated;
  #mayReconnect = false;
  #retries = 0;
  #timer = null;

  /**
   * `handlers.request()` gives a new stream's { settings, apiKey }, and `resume(decodedSeconds)` the time to send from again.
   * The others are onAudio(samples), onEvent(event), onState(), onCutOff(error), onFull() and onClose(error or null).
   */
  constructor(source, handlers) {
    this.source = source;
    this.heardSeconds = this.decodedSeconds = source.startSeconds;
    this.#handlers = handlers;
    this.#backlog = new Backlog(source.sampleRate, source.startSeconds);
    this.#connect(source.startSeconds);
    source.start({
      onAudio: (samples) => this.#onAudio(samples),
      onEnd: (error) => this.finish(error),
      onBreak: (error) => this.abandon(error),
    });
  }

  /** The audio time that is being spoken now. It keeps advancing between blocks of audio. */
  get nowSeconds() {
    return this.heardSeconds + (performance.now() - this.#heardAtMs) / 1000;
  }

  get #isHearing() {
    return this.state === "connecting" || this.state === "live";
  }

  /** This ignores a file at full speed, which is a finished recording and cannot change its settings. */
  configure(changes) {
    if (!this.#isHearing || !this.source.isRealTime) return;
    this.#stream?.configure(changes);
    this.#isDictated = changes.dictation ?? this.#isDictated;
  }

  finish(error = null) {
    if (!this.#isHearing) return;
    this.#error = error;
    this.source.stop();
    this.#enter("finishing");
    this.#send();
  }

  abandon(error = null) {
    this.#disconnect();
    this.source.stop();
    this.state = "idle";
    this.#handlers.onClose(error ?? this.#error);
  }

  /** Resumes live sound in a new stream now. */
  reconnect() {
    this.#mayReconnect = true;
    this.#retries = 0;
    this.isCutOff = false; // so that another failure is reported
    this.#resume();
  }

  #resume() {
    this.#disconnect();
    this.repeatsUntil = this.decodedSeconds;
    this.#connect(this.#backlog.rewind(this.#handlers.resume(this.decodedSeconds)));
    this.#send();
  }

  #connect(startSeconds) {
    const { settings, apiKey } = this.#handlers.request();
    this.#sendableUntil = startSeconds + IN_FLIGHT_SECONDS;
    this.#isDictated = settings.dictation;
    this.#stream = new Stream({
      settings: { ...settings, sample_rate: this.source.sampleRate, encoding: this.source.encoding },
      apiKey,
      onEvent: (event) => this.#onEvent({ ...shifted(event, startSeconds), dictated: this.#isDictated }),
      onClose: (error) => (error && this.#mayReconnect ? this.#cutOff(error) : this.abandon(error)),
    });
  }

  #disconnect() {
    clearTimeout(this.#timer);
    this.#stream?.close();
    this.#stream = null;
  }

  #cutOff(error) {
    this.#disconnect();
    const retries = RETRIED.has(error.code) && this.#retries++ < MAX_RETRIES;
    if (retries) this.#timer = setTimeout(() => this.#resume(), RETRY_MS);
    if (retries && this.isCutOff) return;
    this.isCutOff = true;
    this.#handlers.onCutOff(error);
  }

  #onAudio(samples) {
    this.heardSeconds += samples.length / this.source.sampleRate;
    this.#heardAtMs = performance.now();
    this.#handlers.onAudio(samples);
    this.#backlog.add(samples);
    this.#send();
    if (this.heardSeconds - this.decodedSeconds < MAX_BEHIND_MINUTES * 60) return;
    this.finish();
    this.#handlers.onFull();
  }

  #send() {
    if (!this.#stream) return;
    for (const block of this.#backlog.takeUntil(this.#sendableUntil)) this.#stream.sendAudio(block);
    if (this.state === "finishing" && this.#backlog.isSent) this.#stream.end();
  }

  #onEvent(event) {
    if (event.type === "ready") {
      this.#mayReconnect = this.source.isLive;
      this.isCutOff = false;
      this.#enter(this.#isHearing ? "live" : this.state);
    } else if (event.type === "progress" && event.decoded > this.decodedSeconds) {
      this.decodedSeconds = event.decoded;
      this.#retries = 0;
      this.#backlog.forgetBefore(event.decoded - HEARD_AGAIN_SECONDS);
    }
    this.#handlers.onEvent(event);
    if (event.type !== "progress") return;
    this.#sendableUntil = event.decoded + IN_FLIGHT_SECONDS;
    this.source.noteRecognised?.(event.decoded);
    this.#send();
  }

  #enter(state) {
    this.state = state;
    this.#handlers.onState();
  }
}
