// A file as an audio source: played in real time, or sent as fast as the server recognises it.

import { Decoder } from "../server/decoder.js";
import { Player } from "./player.js";

const SAMPLE_RATE = 16000;
const TICK_MS = 40;
const HELD_SECONDS = 4;
const MAX_SECONDS_AHEAD = 30; // ahead of the server's progress

export class AudioFile {
  sampleRate = SAMPLE_RATE;
  encoding = "f32le"; // the samples go back unrounded, so that the words are those of `ced transcribe`
  activity = "Transcribing";
  duration = null;
  isLive = false;
  #decoder;
  #held = new Float32Array(); // decoded, and not yet sent
  #ending = null; // { error }, once the decoder has ended
  #sentSamples;
  #dueSamples;
  #recognisedSeconds;
  #tickedAtMs = 0;
  #player = null;
  #timer = null;
  #listener = null;

  /** `opened` resolves once there is sound from `start` seconds on, or the file has ended well before it. */
  constructor(file, { start, isRealTime, apiKey, onLife }) {
    this.isRealTime = isRealTime;
    this.startSeconds = this.#recognisedSeconds = start;
    this.#sentSamples = this.#dueSamples = Math.round(start * SAMPLE_RATE);
    this.opened = new Promise((resolve, reject) => {
      this.#decoder = new Decoder(file, { start, apiKey }, {
        onLife,
        onOpen: (duration) => {
          this.duration = duration;
          this.#decoder.askForBlock();
        },
        onBlock: (block) => {
          this.#hold(block);
          resolve();
        },
        onEnd: (error) => {
          this.#ending = { error };
          if (error) reject(error);
          else resolve();
          if (error && error.code !== "bad_file") this.#listener?.onBreak(error);
        },
      });
    });
  }

  start(listener) {
    this.#listener = listener;
    this.#player = this.isRealTime ? new Player(SAMPLE_RATE) : null;
    this.#player?.play(this.#held);
    this.#tickedAtMs = performance.now();
    this.#timer = setInterval(() => this.#sendDue(), TICK_MS);
  }

  /** The server's progress triggers sending too, since timers are very slow in a hidden tab. */
  noteRecognised(seconds) {
    this.#recognisedSeconds = seconds;
    this.#sendDue();
  }

  stop() {
    clearInterval(this.#timer);
    this.#listener = null;
    this.#decoder.close();
    this.#player?.close();
    this.#player = null;
  }

  #hold(block) {
    this.#sendDue(); // first, so that a wait for this block does not count as time played
    const held = new Float32Array(this.#held.length + block.length);
    held.set(this.#held);
    held.set(block, this.#held.length);
    this.#held = held;
    this.#player?.play(block);
    this.#sendDue();
  }

  #sendDue() {
    if (!this.#listener) return;
    // The wall clock sets the pace, since the player may not be allowed to run.
    const elapsedMs = performance.now() - this.#tickedAtMs;
    this.#tickedAtMs += elapsedMs;
    const wanted = this.isRealTime ? this.#dueSamples + (elapsedMs / 1000) * SAMPLE_RATE : Infinity;
    const allowed = (this.#recognisedSeconds + MAX_SECONDS_AHEAD) * SAMPLE_RATE;
    this.#dueSamples = Math.min(wanted, allowed, this.#sentSamples + this.#held.length);
    while (this.#listener && this.#dueSamples - this.#sentSamples >= 1) {
      const block = this.#held.subarray(0, Math.min(SAMPLE_RATE, Math.floor(this.#dueSamples - this.#sentSamples)));
      this.#held = this.#held.subarray(block.length);
      this.#sentSamples += block.length;
      this.#listener.onAudio(block);
    }
    if (this.#held.length < HELD_SECONDS * SAMPLE_RATE) this.#decoder.askForBlock();
    if (this.#ending && !this.#held.length) this.#listener?.onEnd(this.#ending.error);
  }
}
