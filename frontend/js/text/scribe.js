// Writes one take's events into a recording.

import { countRepeats, hasPassed, matchSpeakers } from "./splice.js";
import { appendWords, applyRevision, middle, shifted } from "./words.js";

export class Scribe {
  hasWritten = false;
  #recording;
  #take;
  #offsetSeconds = 0;
  #speakers = new Map(); // from the stream's numbers to the recording's
  #overlap = null; // { kept, heard, waiting }, until a file that goes on has passed the words that it had
  #translatedUntil = null; // likewise for their translation

  /** With `resumedAt`, the take goes on with the recording's file from there. Otherwise it follows its end. */
  constructor(recording, resumedAt = null) {
    const { words, english } = (this.#recording = recording);
    this.#take = words.at(-1)?.take ?? 0;
    if (resumedAt === null) {
      this.#take += 1;
      this.#offsetSeconds = Math.max(recording.seconds, recording.reach);
    } else {
      const kept = words.slice(words.findLastIndex((word) => word.start < resumedAt) + 1);
      this.#overlap = { kept, heard: [], waiting: [] };
      this.#translatedUntil = english.at(-1)?.end ?? null;
    }
  }

  apply(event) {
    if (this.#overlap) this.#hearAgain(event);
    else this.#write(shifted(event, this.#offsetSeconds));
  }

  /** `heardSeconds` is by the take's own clock. */
  close(heardSeconds) {
    const recording = this.#recording;
    recording.seconds = Math.max(recording.seconds, this.#offsetSeconds + heardSeconds);
    const last = recording.words.at(-1);
    if (last && recording.file === null) last.closes ??= ["end", recording.seconds];
  }

  #write(event) {
    const recording = this.#recording;
    const { words } = recording;
    if (event.type === "partial") {
      recording.partial = event.text;
      return;
    }
    if (event.type === "commit") {
      appendWords(words, this.#renumbered(event), this.#take);
      this.hasWritten ||= event.text.trim() !== "";
      recording.partial = "";
    } else if (event.type === "segment") {
      if (words.at(-1)?.take === this.#take) words.at(-1).closes ??= [event.reason, event.audio_time];
      recording.partial = "";
    } else if (event.type === "revision") {
      applyRevision(words, this.#renumbered(event), this.#take);
      words.splice(0, words.findLastIndex((word) => middle(word) < recording.clearedUntil) + 1);
    } else if (event.type === "translation") {
      this.#translate(this.#renumbered(event));
    } else {
      return;
    }
    recording.version += 1;
  }

  #hearAgain(event) {
    const { kept, heard, waiting } = this.#overlap;
    if (event.type === "commit") appendWords(heard, event, this.#take);
    if (event.type === "revision" || event.type === "translation") waiting.push(event);
    if (!hasPassed(kept, event)) return;
    this.#overlap = null;
    const repeats = heard.splice(0, countRepeats(kept, heard));
    this.#speakers = matchSpeakers(kept, repeats);
    const marks = /[^\p{L}\p{N}\p{M}]*$/u; // those after the last word may not have come before the break
    const last = kept.at(-1);
    if (repeats.length && !last.text.match(marks)[0]) last.text += repeats.at(-1).text.match(marks)[0];
    if (heard.length && !repeats.length) heard[0].text = ` ${heard[0].text.trimStart()}`;
    this.#recording.words.push(...this.#renumbered({ words: heard }).words);
    this.#recording.partial = "";
    this.#recording.version += 1;
    [...waiting, ...(event.type === "commit" ? [] : [event])].forEach((each) => this.#write(each));
  }

  /** A translation comes back in other words, so time alone must tell a repeat. */
  #translate(event) {
    const { english } = this.#recording;
    if (this.#translatedUntil === null) return void appendWords(english, event, this.#take);
    const fresh = appendWords([], event, this.#take).filter((word) => middle(word) > this.#translatedUntil);
    if (!event.words.length || !fresh.length) return;
    fresh[0].text = ` ${fresh[0].text.trimStart()}`;
    english.push(...fresh);
    this.#translatedUntil = null;
  }

  #renumbered(event) {
    const own = (word) => {
      if (word.speaker === undefined) return word;
      if (!this.#speakers.has(word.speaker)) this.#speakers.set(word.speaker, this.#recording.addSpeaker());
      return { ...word, speaker: this.#speakers.get(word.speaker) };
    };
    return { ...event, words: (event.words ?? []).map(own) };
  }
}
