// Writes one take's events into a recording.

import { countRepeats, hasPassed, liveResumeSeconds } from "./splice.js";
import { appendWords, applyRevision, middle, shifted } from "./words.js";

export class TakeWriter {
  hasWritten = false;
  #recording;
  #take;
  #offsetSeconds = 0;
  #firstSpeaker; // the recording's number for the stream's speaker 0
  #turns = []; // { start, speaker }: the final speakers of a file at full speed
  #earlierUntil; // the start of the last word that an earlier stream gave
  #overlap = null; // { kept, heard, waiting }, while a resumed stream repeats words that the recording already has
  #translatedUntil = null; // the end of the earlier translation, until a resumed stream has passed it

  /** With `resumedAt`, the take resumes the recording's file from that time. Otherwise it is appended to the recording. */
  constructor(recording, resumedAt = null) {
    this.#recording = recording;
    this.#take = recording.words.at(-1)?.take ?? 0;
    if (resumedAt === null) this.#offsetSeconds = Math.max(recording.seconds, recording.lastWordEnd);
    this.#beginStream(resumedAt ?? Infinity);
  }

  /** Prepares for live sound to resume in a new stream. Returns the time to send from, by the take's own clock. */
  resume(decodedSeconds) {
    const { words, clearedUntil } = this.#recording;
    const own = words.filter((word) => word.start >= this.#offsetSeconds);
    const from = Math.max(liveResumeSeconds(own, this.#offsetSeconds + decodedSeconds), this.#offsetSeconds, clearedUntil);
    this.#beginStream(from);
    return from - this.#offsetSeconds;
  }

  apply(event) {
    const recording = this.#recording;
    if (event.type === "voices") {
      recording.voices = { state: event.state, first: this.#firstSpeaker };
    } else if (event.type === "speakers") {
      this.#turns = event.turns;
    } else if (event.code === "bad_voices") {
      recording.voices = null;
      this.#firstSpeaker = recording.names.length;
    } else if (this.#overlap) {
      this.#hearAgain(shifted(event, this.#offsetSeconds));
    } else {
      this.#write(shifted(event, this.#offsetSeconds));
    }
    if (event.type === "done" && this.#turns.length) this.#settleSpeakers();
  }

  /** `heardSeconds` is by the take's own clock. */
  close(heardSeconds) {
    const recording = this.#recording;
    recording.seconds = Math.max(recording.seconds, this.#offsetSeconds + heardSeconds);
    recording.partial = "";
    const last = recording.words.at(-1);
    if (last && recording.file === null) last.closes ??= ["end", recording.seconds];
  }

  /** A new stream starts at `seconds`, so it will repeat any words after that time. */
  #beginStream(seconds) {
    const { words, english, voices, names } = this.#recording;
    const kept = words.slice(words.findLastIndex((word) => word.start < seconds) + 1);
    this.#overlap = kept.length ? { kept, heard: [], waiting: [] } : null;
    this.#translatedUntil = kept.length ? (english.at(-1)?.end ?? null) : null;
    if (!kept.length) this.#take += 1;
    this.#earlierUntil = words.at(-1)?.start ?? -1;
    this.#firstSpeaker = voices?.first ?? names.length;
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

  /** Holds a resumed stream's words until they have passed the kept ones, and then adds only the new words. */
  #hearAgain(event) {
    const { kept, heard, waiting } = this.#overlap;
    if (event.type === "commit") appendWords(heard, event, this.#take);
    if (event.type === "revision" || event.type === "translation") waiting.push(event);
    if (!hasPassed(kept, event)) return;
    this.#overlap = null;
    const repeats = heard.splice(0, countRepeats(kept, heard));
    const marks = /[^\p{L}\p{N}\p{M}]*$/u; // the last word's punctuation may not have arrived before the break
    const last = kept.at(-1);
    if (repeats.length && last.heard === undefined && !last.text.match(marks)[0]) last.text += repeats.at(-1).text.match(marks)[0];
    if (heard.length && !repeats.length) heard[0].text = ` ${heard[0].text.trimStart()}`;
    if (!heard.length && !repeats.length) this.#take += 1; // its first word will have no space before it
    this.#recording.words.push(...this.#renumbered({ words: heard }).words);
    this.#recording.partial = "";
    this.#recording.version += 1;
    [...waiting, ...(event.type === "commit" ? [] : [event])].forEach((each) => this.#write(each));
  }

  /** A repeated translation may have other words, so repeats are found by time alone. */
  #translate(event) {
    const { english } = this.#recording;
    if (this.#translatedUntil === null) return void appendWords(english, event, this.#take);
    const fresh = appendWords([], event, this.#take).filter((word) => middle(word) > this.#translatedUntil);
    if (!event.words.length || !fresh.length) return;
    fresh[0].text = ` ${fresh[0].text.trimStart()}`;
    english.push(...fresh);
    this.#translatedUntil = null;
  }

  /** Replaces the early speakers of a finished recording with the final ones. */
  #settleSpeakers() {
    const recording = this.#recording;
    const turns = this.#renumbered({ words: this.#turns }).words;
    for (const [words, timeOf] of [[recording.words, (word) => word.start], [recording.english, middle]]) {
      let at = 0;
      for (const word of words.filter(({ start }) => start > this.#earlierUntil)) {
        while (turns[at + 1]?.start <= timeOf(word)) at++;
        word.speaker = turns[at].speaker;
      }
    }
    recording.version += 1;
  }

  #renumbered(event) {
    const own = (word) => {
      if (word.speaker === undefined) return word;
      const speaker = this.#firstSpeaker + word.speaker;
      this.#recording.addSpeaker(speaker);
      return { ...word, speaker };
    };
    return { ...event, words: (event.words ?? []).map(own) };
  }
}
