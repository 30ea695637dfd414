// Starts and stops takes, and shows their errors.

import { apiKey, askForKey } from "./api-key.js";
import { Capture } from "./audio/capture.js";
import { AudioFile } from "./audio/file.js";
import { PageError, lost, serverError } from "./errors.js";
import { Watchdog } from "./server/watchdog.js";
import { mostSpeakers, playsFiles, soundSource, streamSettings, turnOff } from "./settings/all.js";
import { MAX_BEHIND_MINUTES, Take } from "./take.js";
import { gaugeAudio, gaugeEvent, resetGauges } from "./view/gauges.js";
import { hideNotices, reviewNotices, showError, showNotice } from "./view/notice.js";
import { showState, showStatus } from "./view/status.js";

const LONG_ENOUGH_TO_SPEAK_SECONDS = 3;
const IDLE_STATUS = { no_microphone: "No microphone", lost: "Disconnected", unreachable: "Disconnected" };
const LACKING_OPTION = { no_speaker_model: "speakers", no_dictation: "dictation" };

export class Recorder {
  take = null;
  /** The latest take's file, or null if it was live. */
  file = null;
  needsKey = false;
  #opening = null; // the source, until it has opened
  #again = false;
  #transcript;
  #handlers;
  #decodedSeconds = 0;
  #watchdog = new Watchdog({ onSilent: (silent) => this.#saySilent(silent), onGone: () => this.file || this.#reconnect() });

  /** `handlers` has onEvent(event), onStart() and onIdle(isFinished). `isFinished` is false if the user may still resume the take. */
  constructor(transcript, handlers) {
    this.#transcript = transcript;
    this.#handlers = handlers;
    addEventListener("beforeunload", (event) => this.take?.isCutOff && event.preventDefault());
  }

  get isBusy() {
    return Boolean(this.take || this.#opening);
  }

  get lacksKey() {
    return this.needsKey && !apiKey;
  }

  /** Starts a take from `file`, or from live sound if that is null. An unfinished file resumes, unless `again` is set. */
  async start(file, again = false) {
    if (this.isBusy) return;
    if (this.lacksKey) return askForKey({ onKey: () => this.start(file, again) });
    hideNotices("take", "setting", ...(file ? [] : ["file"]));
    this.file = file;
    this.#again = again;
    const resumedAt = file && !again ? this.#transcript.resumePoint(file) : null;
    const onLife = () => this.take || this.#watchdog.feed();
    const source = file ? new AudioFile(file.blob, { start: resumedAt ?? 0, isRealTime: playsFiles(), apiKey, onLife }) : new Capture(soundSource());
    this.#opening = source;
    showState("opening", !file ? "Opening…" : resumedAt ? "Finding the place…" : "Reading the file…");
    reviewNotices();
    this.#handlers.onStart();
    if (file) onLife();
    const error = await source.opened.then(() => null, (error) => error);
    if (error || this.#opening !== source) source.stop();
    if (this.#opening !== source) return;
    this.#opening = null;
    if (error) this.#goIdle(error);
    else this.#begin(source, resumedAt);
  }

  /** A live take waits for its last words. A file stops at once, since finishing would cut a word in half and it can resume later. */
  stop() {
    if (!this.take) this.abandon();
    else if (!this.file) this.take.finish();
    else this.abandon(new PageError(`${this.file.name} was stopped.`, "Its text so far is kept.", "stopped"));
  }

  abandon(error = new PageError("", "", "abandoned")) {
    if (this.take) return this.take.abandon(error);
    if (!this.#opening) return;
    this.#opening.stop();
    this.#opening = null;
    this.#goIdle(error);
  }

  /** If a file is being transcribed, resumes it in a new stream with the current settings. */
  restartFile() {
    if (!this.file || !this.isBusy) return;
    this.abandon();
    this.start(this.file, this.#again);
  }

  #begin(source, resumedAt) {
    const transcript = this.#transcript;
    transcript.beginTake(this.file, { resumedAt, again: this.#again, maxSpeakers: mostSpeakers() });
    resetGauges(source.startSeconds);
    showState("connecting", "Connecting…");
    this.#watchdog.feed();
    this.take = new Take(source, {
      request: () => ({ settings: { ...streamSettings(source.isRealTime), voices: transcript.voices }, apiKey }),
      resume: (decodedSeconds) => transcript.resumeTake(decodedSeconds),
      onAudio: (samples) => gaugeAudio(samples, this.take),
      onEvent: (event) => this.#follow(event),
      // A file is all sent long before it is recognised, so it never shows as finishing and can be stopped until its end.
      onState: () => (source.isLive && this.take.state === "finishing" ? showState("finishing", "Finishing…") : showState("live", source.activity)),
      onCutOff: (error) => this.#sayCutOff(error),
      onFull: () => {
        const detail = `It keeps ${MAX_BEHIND_MINUTES} minutes of sound for the server, and no more.`;
        showError("file", new PageError("The page has stopped listening.", detail));
      },
      onClose: (error) => this.#end(error),
    });
  }

  #follow(event) {
    // A server whose model is stuck still sends progress and lag notices, so only real work may reset the watchdog.
    const isWork = event.type === "progress" ? event.decoded !== this.#decodedSeconds : event.type !== "lag";
    if (event.type === "progress") this.#decodedSeconds = event.decoded;
    if (isWork) this.#watchdog.feed(!this.take.source.isRealTime);
    if (event.type === "ready") hideNotices("connection");
    if (event.type === "error") showError("setting", serverError(event));
    this.#transcript.apply(event);
    gaugeEvent(event, this.take);
    this.#handlers.onEvent(event);
  }

  #end(error) {
    const { file } = this;
    const { heardSeconds } = this.take;
    this.take = null;
    const hasWords = this.#transcript.endTake(heardSeconds, error !== null && error.code !== "bad_file");
    if (!error && !hasWords && (file || heardSeconds > LONG_ENOUGH_TO_SPEAK_SECONDS)) {
      const said = file ? ["No speech was found", `in ${file.name}.`] : ["No speech was found.", "If you spoke, check which microphone the browser uses."];
      showError("file", new PageError(...said), null, { adds: true });
    }
    this.#goIdle(error);
  }

  #goIdle(error) {
    const { file } = this;
    const text = () => file && this.#transcript.textOf(file);
    const kept = text();
    this.#again &&= !kept?.unfinished;
    const again = this.#again;
    const retry = () => this.start(file, again);
    this.#watchdog.stop();
    hideNotices("connection");
    showState("idle", IDLE_STATUS[error?.code] ?? "Ready");
    if (error?.code === "bad_file") showError("file", error, null, { adds: true });
    else if (error?.code === "stopped") showNotice("take", error, { action: { label: "Go on", run: retry }, calm: true, holds: () => text() === kept });
    else if (error && error.code !== "abandoned") this.#offerRemedy("take", error, retry);
    this.#handlers.onIdle(!error || error.code === "bad_file");
  }

  #offerRemedy(topic, error, retry) {
    const option = LACKING_OPTION[error.code];
    if (option) return showNotice(topic, error, { action: { label: `Go on without ${option}`, run: () => (turnOff(option), retry()) } });
    if (error.code === "unauthorized") askForKey({ refused: apiKey !== "", onKey: retry });
    if (error.code !== "unauthorized" || this.take) showError(topic, error, retry);
  }

  #reconnect() {
    if (this.file) {
      this.abandon(lost());
      this.start(this.file, this.#again);
    } else if (this.take) {
      showStatus("Reconnecting…");
      this.#watchdog.feed();
      this.take.reconnect();
    }
  }

  #sayCutOff({ title, message, code }) {
    this.#watchdog.stop();
    showStatus("Disconnected");
    const detail = `${code === "lost" || code === "unreachable" ? "Your text is kept." : message} The sound is kept too, and the page catches up when it can.`;
    this.#offerRemedy("connection", new PageError(title, detail, code), () => this.#reconnect());
  }

  #saySilent(silent) {
    if (!silent) return hideNotices("connection");
    const error = new PageError("The server is not answering.", "Your text is kept, and the page goes on when it does.");
    showNotice("connection", error, { action: { label: "Reconnect", run: () => this.#reconnect() } });
  }
}
