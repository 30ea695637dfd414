// Starts and stops takes, and says what went wrong with them.

import { apiKey, askForKey } from "./api-key.js";
import { Capture } from "./audio/capture.js";
import { AudioFile } from "./audio/file.js";
import { Fault, lost, serverFault } from "./fault.js";
import { Watchdog } from "./server/watchdog.js";
import { playsFiles, soundSource, streamSettings } from "./settings/all.js";
import { Take } from "./take.js";
import { gaugeAudio, gaugeEvent, resetGauges } from "./view/gauges.js";
import { hideNotice, showFault, showNotice } from "./view/notice.js";
import { showState } from "./view/status.js";

const LONG_ENOUGH_TO_SPEAK_SECONDS = 3;
const IDLE_STATUS = { no_microphone: "No microphone", lost: "Disconnected", unreachable: "Disconnected" };

export class Recorder {
  take = null;
  /** The latest take's file, or null if it was live. */
  file = null;
  needsKey = false;
  #opening = null; // the source, until it has opened
  #transcript;
  #onEvent;
  #decodedSeconds = 0;
  #watchdog = new Watchdog((silent) => this.#saySilent(silent));

  constructor(transcript, onEvent) {
    this.#transcript = transcript;
    this.#onEvent = onEvent;
  }

  get isBusy() {
    return Boolean(this.take || this.#opening);
  }

  /** From `file`, or from live sound if that is null. A file that broke off goes on, unless it is heard `again`. */
  async start(file, again = false) {
    if (this.isBusy) return showFault(new Fault("One recording at a time.", "Stop this one first."));
    if (this.needsKey && !apiKey) return askForKey({ onKey: () => this.start(file, again) });
    hideNotice();
    this.file = file;
    const resumedAt = file && !again ? this.#transcript.resumePoint(file) : null;
    const onLife = () => this.#watchdog.feed();
    const source = file ? new AudioFile(file, { start: resumedAt ?? 0, apiKey, onLife }) : new Capture(soundSource());
    this.#opening = source;
    showState("opening", !file ? "Opening…" : resumedAt ? "Finding the place…" : "Reading the file…");
    if (file) onLife();
    const fault = await source.opened.then(() => null, (error) => error);
    if (fault || this.#opening !== source) source.stop();
    if (this.#opening !== source) return;
    this.#opening = null;
    if (fault) this.#rest(fault, () => this.start(file, again));
    else this.#begin(source, { resumedAt, again });
  }

  /** Live sound waits for its last words. A file would have one cut in half, and can go on later. */
  stop() {
    if (!this.take) this.abandon();
    else if (!this.file) this.take.finish();
    else if (this.take.state !== "finishing") this.abandon(new Fault(`${this.file.name} was stopped.`, "Its text so far is kept.", "stopped"));
  }

  abandon(fault = null) {
    if (this.take) return this.take.abandon(fault ?? new Fault("", "", "abandoned"));
    if (!this.#opening) return;
    this.#opening.stop();
    this.#opening = null;
    this.#rest(null);
  }

  hearAgain() {
    this.abandon();
    this.start(this.file, true);
  }

  #begin(source, how) {
    this.#transcript.beginTake(this.file, how);
    resetGauges(source.startSeconds);
    showState("connecting", "Connecting…");
    this.#watchdog.feed();
    this.take = new Take(source, { settings: streamSettings(), apiKey, paced: playsFiles() }, {
      onAudio: (samples) => gaugeAudio(samples, this.take),
      onEvent: (event) => this.#follow(event),
      onState: (state) => showState(state, state === "live" ? source.activity : "Finishing…"),
      onClose: (fault) => this.#end(fault, how.again),
    });
  }

  #follow(event) {
    // A server whose recogniser is stuck still counts the audio that it gets, and says that it is behind.
    const isWork = event.type === "progress" ? event.decoded !== this.#decodedSeconds : event.type !== "lag";
    if (event.type === "progress") this.#decodedSeconds = event.decoded;
    if (isWork) this.#watchdog.feed();
    if (event.type === "error" && event.fatal === false) showFault(serverFault(event));
    this.#transcript.apply(event);
    gaugeEvent(event, this.take);
    this.#onEvent(event);
  }

  #end(fault, again) {
    const { file } = this;
    const { heardSeconds } = this.take;
    this.take = null;
    const hasWords = this.#transcript.endTake(heardSeconds, fault !== null && fault.code !== "bad_file");
    this.#rest(fault, () => this.start(file, again && this.#transcript.resumePoint(file) === null));
    if (fault || hasWords) return;
    if (file) showFault(new Fault("No speech was found", `in ${file.name}.`));
    else if (heardSeconds > LONG_ENOUGH_TO_SPEAK_SECONDS) {
      showFault(new Fault("No speech was found.", "If you spoke, check which microphone the browser uses."));
    }
  }

  #rest(fault, retry) {
    this.#watchdog.stop();
    showState("idle", IDLE_STATUS[fault?.code] ?? "Ready");
    if (fault?.code === "unauthorized") askForKey({ refused: apiKey !== "", onKey: retry });
    else if (fault?.code === "stopped") showNotice(fault, { label: "Go on", run: retry }, true);
    else if (fault && fault.code !== "abandoned") showFault(fault, fault.code === "bad_file" ? null : retry);
  }

  #saySilent(silent) {
    if (!silent) return hideNotice("silent");
    const reconnect = () => {
      this.abandon(lost());
      this.start(this.file);
    };
    const fault = new Fault("The server is not answering.", "Your text is kept, and the page goes on when it does.", "silent");
    showNotice(fault, { label: "Reconnect", run: reconnect });
  }
}
