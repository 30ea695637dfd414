// One stream on the server's websocket.

import { lost, serverFault, unreachable } from "../fault.js";
import { openSocket } from "./address.js";

const MAX_UNSENT_SECONDS = 30;
const ENCODERS = {
  f32le: (samples) => samples,
  s16le: (samples) => Int16Array.from(samples, (sample) => Math.round(Math.max(-1, Math.min(1, sample)) * 32767)),
};

export class Stream {
  #socket;
  #encode;
  #waiting = [];
  #unsentBytes = 0;
  #maxUnsentSamples;
  #onClose;
  #fault = null;
  #opened = false;
  #done = false;

  /** `onClose` is called once, with a Fault unless the stream ended as asked. */
  constructor({ settings: { keyterms = [], ...settings }, apiKey, onEvent, onClose }) {
    this.#encode = ENCODERS[settings.encoding];
    this.#maxUnsentSamples = MAX_UNSENT_SECONDS * settings.sample_rate;
    this.#onClose = onClose;
    this.#socket = openSocket("v1/stream", { ...settings, multichannel: false, channels: 1, progress: true }, apiKey);
    this.#socket.onopen = () => {
      this.#opened = true;
      this.#unsentBytes = 0;
      this.#waiting.splice(0).forEach((message) => this.#socket.send(message));
    };
    this.#socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      this.#note(event);
      onEvent(event);
    };
    this.#socket.onclose = () => this.close(this.#done ? null : this.#opened ? lost() : unreachable());
    if (keyterms.length) this.sendControl({ type: "configure", keyterms }); // they may not fit in a URL
  }

  sendAudio(samples) {
    const pcm = this.#encode(samples);
    if (!this.#opened) this.#unsentBytes += pcm.byteLength;
    this.#send(pcm);
    // A network that drops packets in silence closes nothing: the backlog is the only sign.
    const unsentSamples = (this.#unsentBytes + this.#socket.bufferedAmount) / pcm.BYTES_PER_ELEMENT;
    if (unsentSamples > this.#maxUnsentSamples) this.close(lost());
  }

  sendControl(message) {
    this.#send(JSON.stringify(message));
  }

  /** What the server gave as the cause outranks `fault`. */
  close(fault = null) {
    const onClose = this.#onClose;
    this.#onClose = this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    onClose?.(this.#fault ?? fault);
  }

  #send(message) {
    if (this.#socket.readyState === WebSocket.CONNECTING) this.#waiting.push(message);
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(message);
  }

  #note(event) {
    if (event.type === "done") this.#done = true;
    else if (event.type === "closing") this.#fault = lost("The server has shut down.");
    else if (event.type === "error" && event.fatal !== false) this.#fault = serverFault(event);
  }
}
