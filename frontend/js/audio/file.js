// A file as an audio source: played in real time, or sent as fast as the server decodes it.

import { Fault } from "../fault.js";

const SAMPLE_RATE = 16000;
const MAX_MEGABYTES = 200;
const MAX_CHANNELS = 8; // the server's limit
const TICK_MS = 40;
const MAX_SECONDS_AHEAD = 4; // of the decoder: enough to keep it busy, and Stop still acts soon

export async function openAudioFile(file) {
  if (file.size > MAX_MEGABYTES * 1e6) {
    throw new Fault(`${file.name} is over ${MAX_MEGABYTES} MB.`, "“ced send” takes files of any size.");
  }
  try {
    const decoder = new OfflineAudioContext(1, 1, SAMPLE_RATE);
    return new AudioFile(file.name, await decoder.decodeAudioData(await file.arrayBuffer()));
  } catch {
    throw new Fault(`${file.name} is not audio that this browser can read.`, "“ced send” reads more formats.");
  }
}

class AudioFile {
  sampleRate = SAMPLE_RATE;
  #buffer;
  #sentSamples = 0;
  #playback = null;
  #timer = null;
  #listener = null;
  #decodedSeconds = 0;

  constructor(name, buffer) {
    this.name = name;
    this.duration = buffer.duration;
    this.channels = Math.min(buffer.numberOfChannels, MAX_CHANNELS);
    this.#buffer = buffer;
  }

  get paced() {
    return this.#playback !== null;
  }

  start(listener) {
    this.#listener = listener;
    this.setPaced(listener.paced);
    this.#timer = setInterval(() => this.#sendDue(), TICK_MS);
  }

  setPaced(paced) {
    this.#playback?.context.close();
    this.#playback = null;
    if (!paced) return;
    const context = new AudioContext();
    const position = this.#sentSamples / SAMPLE_RATE;
    const player = new AudioBufferSourceNode(context, { buffer: this.#buffer });
    player.connect(context.destination);
    player.start(0, position);
    // The wall clock sets the pace, since a browser may refuse to play sound that no click asked for.
    this.#playback = { context, zeroMs: performance.now() - position * 1000 };
  }

  /** Progress drives the sending as well as the timer does, since a hidden tab's timers crawl. */
  noteDecoded(seconds) {
    this.#decodedSeconds = seconds;
    this.#sendDue();
  }

  stop() {
    clearInterval(this.#timer);
    this.#listener = null;
    this.setPaced(false);
  }

  #sendDue() {
    const dueSeconds = this.#playback
      ? (performance.now() - this.#playback.zeroMs) / 1000
      : this.#decodedSeconds + MAX_SECONDS_AHEAD;
    const due = Math.min(this.#buffer.length, Math.floor(dueSeconds * SAMPLE_RATE));
    while (this.#listener && this.#sentSamples < due) {
      const block = this.#interleaved(this.#sentSamples, Math.min(due, this.#sentSamples + SAMPLE_RATE));
      this.#sentSamples += block.length / this.channels;
      this.#listener.onAudio(block);
    }
    if (this.#sentSamples === this.#buffer.length) this.#listener?.onEnd();
  }

  /** The server mixes the channels, since their plain mean can cancel the speech. */
  #interleaved(from, to) {
    const block = new Float32Array((to - from) * this.channels);
    for (let channel = 0; channel < this.channels; channel++) {
      const samples = this.#buffer.getChannelData(channel).subarray(from, to);
      samples.forEach((sample, i) => (block[i * this.channels + channel] = sample));
    }
    return block;
  }
}
