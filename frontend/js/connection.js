// One stream on the server's websocket. URLs are relative, so the page also works under a proxy's prefix.

import { Fault } from "./fault.js";

const MAX_UNSENT_SECONDS = 30;
const SUBPROTOCOL_TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const TITLES = {
  busy: "The server is full.",
  unauthorized: "The API key was refused.",
  shutting_down: "The server is shutting down.",
};

export async function fetchServerInfo() {
  const response = await fetch("v1/info").catch(() => null);
  if (!response?.ok) throw unreachable();
  return response.json();
}

export async function fetchSubtitles(parts, format, apiKey) {
  const inHeader = SUBPROTOCOL_TOKEN.test(apiKey);
  const query = new URLSearchParams(apiKey && !inHeader ? { api_key: apiKey } : {});
  const headers = inHeader ? { Authorization: `Bearer ${apiKey}` } : {};
  const request = { method: "POST", headers, body: JSON.stringify(parts) };
  const response = await fetch(`page/subtitles.${format}?${query}`, request).catch(() => null);
  if (response?.ok) return response.text();
  const { code, message = "it cannot be reached" } = (await response?.json().catch(() => null)) ?? {};
  throw new Fault("The server made no subtitles.", `${capitalised(message)}. Copy and Text still work.`, code);
}

function capitalised(text) {
  return text.replace(/^./, (first) => first.toUpperCase());
}

export function unreachable() {
  return new Fault("The server cannot be reached.", "Check that it is running.", "unreachable");
}

function lost() {
  return new Fault("The connection was lost.", "Your text is kept.", "lost");
}

export class Connection {
  #socket;
  #waiting = [];
  #unsentBytes = 0;
  #maxUnsentBytes;
  #onClose;
  #fault = null;
  #opened = false;
  #done = false;

  /** `onClose` is called once, with a Fault unless the stream ended as asked. */
  constructor({ settings, apiKey, onEvent, onClose }) {
    const url = new URL("v1/stream", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    url.search = new URLSearchParams({ ...settings, encoding: "s16le", progress: true });
    // A subprotocol keeps the key out of proxies' logs, but cannot carry every character.
    const protocols = SUBPROTOCOL_TOKEN.test(apiKey) ? ["token", apiKey] : [];
    if (apiKey && !protocols.length) url.searchParams.set("api_key", apiKey);

    this.#maxUnsentBytes = MAX_UNSENT_SECONDS * settings.sample_rate * settings.channels * 2;
    this.#onClose = onClose;
    this.#socket = new WebSocket(url, protocols);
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
    this.#socket.onclose = () => {
      const unasked = this.#opened ? lost() : unreachable();
      this.close(this.#fault ?? (this.#done ? null : unasked));
    };
  }

  sendAudio(samples) {
    const pcm = Int16Array.from(samples, (sample) => Math.round(Math.max(-1, Math.min(1, sample)) * 32767));
    if (!this.#opened) this.#unsentBytes += pcm.byteLength;
    this.#send(pcm);
    // A network that drops packets in silence closes nothing: the backlog is the only sign.
    if (this.#unsentBytes + this.#socket.bufferedAmount > this.#maxUnsentBytes) this.close(lost());
  }

  sendControl(message) {
    this.#send(JSON.stringify(message));
  }

  close(fault = null) {
    const onClose = this.#onClose;
    this.#onClose = this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    onClose?.(fault);
  }

  #send(message) {
    if (this.#socket.readyState === WebSocket.CONNECTING) this.#waiting.push(message);
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(message);
  }

  #note(event) {
    if (event.type === "done") {
      this.#done = true;
    } else if (event.type === "closing") {
      this.#fault = new Fault("The server has shut down.", "Your text is kept.", "lost");
    } else if (event.type === "error" && event.fatal !== false) {
      const detail = capitalised(event.message);
      this.#fault = new Fault(TITLES[event.code] ?? "The server ended the stream.", detail, event.code);
    }
  }
}
