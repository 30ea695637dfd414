// The user's changes to words. They change only the words' texts, so each keeps its time and its speaker.

import { joined } from "./words.js";

const PIECE = /\s*\S{1,16}/gu; // scripts without spaces must fit a subtitle's line too
const TYPED_WORD_SECONDS = 0.5;

export class Correction {
  #words;
  #text; // a list of characters
  #lead; // the number of spaces before the text, which are not shown

  /** Holds the `words` until `release`, so that no revision replaces them. */
  constructor(words) {
    this.#words = words;
    this.#text = [...joined(words)];
    this.#lead = words.map((word) => word.text).join("").match(/^\s*/)[0].length;
    const mark = Math.random();
    for (const word of words) word.held = mark;
  }

  /** This is called at each keystroke, so the new `text` differs from the old in only one stretch. */
  change(text) {
    const [old, fresh] = [this.#text, (this.#text = [...text])];
    const shortest = Math.min(old.length, fresh.length);
    let [head, tail] = [0, 0];
    while (head < shortest && old[head] === fresh[head]) head++;
    while (head + tail < shortest && old.at(-1 - tail) === fresh.at(-1 - tail)) tail++;
    this.#replace(this.#lead + head, this.#lead + old.length - tail, fresh.slice(head, fresh.length - tail).join(""));
  }

  release() {
    for (const word of this.#words) delete word.held;
  }

  /** The `added` text goes into the first word that loses characters, or else into the word that it follows. */
  #replace(from, to, added) {
    let start = 0;
    for (const word of this.#words) {
      const characters = [...word.text];
      const stop = start + characters.length;
      if (from === to ? added && from <= stop : from < stop && to > start) {
        word.heard ??= word.text;
        word.text = characters.slice(0, Math.max(0, from - start)).join("") + added + characters.slice(to - start).join("");
        added = "";
      }
      start = stop;
    }
  }
}

/** Prepares words for subtitles. Deleted words go, and typed text is split into words that share the time of those replaced. */
export function retimed(words) {
  let space = "";
  return words.flatMap((word, at) => {
    const text = space + word.text;
    space = "";
    if (word.heard === undefined) return { ...word, text };
    const pieces = text.replace(/\s+/g, " ").match(PIECE) ?? [];
    if (/\s$/.test(text)) space = " ";
    if (!pieces.length) return [];
    while (words[at + 1]?.text.trim() === "") at++;
    const { start } = word;
    const step = Math.min((words[at].end - start) / pieces.length, Math.max(word.end - start, TYPED_WORD_SECONDS));
    const closes = (i) => (i === pieces.length - 1 ? words[at].closes : undefined);
    return pieces.map((piece, i) => ({ text: piece, start: start + i * step, end: start + (i + 1) * step, closes: closes(i) }));
  });
}
