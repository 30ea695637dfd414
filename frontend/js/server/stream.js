// One stream on the server's websocket.

import { lost, serverError, unreachable } from "../errors.js";
import { openSocket } from "./address.js";

const ENCODERS = {
  f32le: (samples) => samples,
  s16le: (samples) => Int16Array.from(samples, (sample) => Math.round(Math.max(-1, Math.min(1, sample)) * 32767)),
};

export class Stream {
  #socket;
  #encode;
  #waiting = [];
  #hasEnded = false;

  /** `onClose` is called when the stream is over, with a PageError unless it ended as asked. */
  constructor({ settings: { voices, lists, ...query }, apiKey, onEvent, onClose }) {
    let outcome = unreachable();
    const over = (error) => {
      this.close();
      onClose(error);
    };
    this.#encode = ENCODERS[query.encoding];
    const fixed = { multichannel: false, channels: 1, progress: true, voices: query.speakers };
    this.#socket = openSocket("v1/stream", { ...query, ...fixed }, apiKey);
    this.#socket.onopen = () => {
      outcome = lost();
      this.#waiting.splice(0).forEach((message) => this.#socket.send(message));
    };
    this.#socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      // Ignore a closing server's last words, since one may be cut in half. The next stream hears it whole.
      if (event.type === "closing") return over(lost("The server has shut down."));
      if (event.type === "error" && event.fatal !== false) return over(serverError(event));
      if (event.type === "done") outcome = null;
      onEvent(event);
    };
    this.#socket.onclose = () => over(outcome);
    // Voices and lists may not fit in a URL, so they follow in a message.
    if (voices && query.speakers) this.configure({ voices });
    if (Object.values(lists).some((list) => list.length)) this.configure(lists);
  }

  sendAudio(samples) {
    this.#send(this.#encode(samples));
  }

  configure(changes) {
    this.#send(JSON.stringify({ type: "configure", ...changes }));
  }

  end() {
    if (!this.#hasEnded) this.#send(JSON.stringify({ type: "end" }));
    this.#hasEnded = true;
  }

  close() {
    this.#socket.onopen = this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
  }

  #send(message) {
    if (this.#socket.readyState === WebSocket.CONNECTING) this.#waiting.push(message);
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(message);
  }
}
