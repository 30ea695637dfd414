// Live sound as an audio source. It uses the browser's own sample rate, since some browsers refuse any other.

import { PageError, unreachable } from "../errors.js";
import { askForMicrophone, askForSharedSound } from "./devices.js";

const ACTIVITIES = { microphone: "Listening", shared: "Listening to shared sound", both: "Listening to both" };

export class Capture {
  encoding = "s16le";
  startSeconds = 0;
  duration = null;
  isRealTime = true;
  isLive = true;
  #context = null;
  #inputs = []; // { media, whenEnded, node }
  #worklet = null;

  /** `kind` is "microphone", "shared" or "both". `opened` resolves once the browser has granted access. */
  constructor(kind) {
    this.activity = ACTIVITIES[kind];
    this.opened = this.#open(kind);
  }

  get sampleRate() {
    return this.#context.sampleRate;
  }

  start({ onAudio, onEnd }) {
    this.#worklet = new AudioWorkletNode(this.#context, "capture", { channelCount: 1, channelCountMode: "explicit" });
    this.#worklet.port.onmessage = ({ data }) => onAudio(data);
    this.#worklet.connect(this.#context.destination); // its output is silent
    for (const input of this.#inputs) {
      input.node = this.#context.createMediaStreamSource(input.media);
      input.node.connect(this.#worklet);
      input.media.getAudioTracks()[0].onended = () => onEnd(new PageError(input.whenEnded, "Your text is kept."));
    }
    this.#context.resume();
  }

  stop() {
    if (this.#worklet) this.#worklet.port.onmessage = null;
    this.#inputs.forEach(({ media }) => media.getTracks().forEach((track) => track.stop()));
    if (this.#context && this.#context.state !== "closed") this.#context.close();
  }

  async #open(kind) {
    if (!navigator.mediaDevices) {
      const detail = "Use localhost or HTTPS. Files work here as well.";
      throw new PageError("The microphone needs a secure page.", detail, "no_microphone");
    }
    this.#context = new AudioContext(); // before any await, since Safari starts a context only inside the click
    // Load the worklet before opening the microphone, so that no speech is lost while it loads.
    await this.#context.audioWorklet.addModule(new URL("capture-worklet.js", import.meta.url)).catch(() => {
      throw unreachable();
    });
    if (kind !== "microphone" && this.#context.state !== "closed") {
      this.#inputs.push({ media: await askForSharedSound(), whenEnded: "The sharing of sound has ended." });
    }
    if (kind !== "shared" && this.#context.state !== "closed") {
      this.#inputs.push({ media: await askForMicrophone(kind === "both"), whenEnded: "The microphone was disconnected." });
    }
  }
}
