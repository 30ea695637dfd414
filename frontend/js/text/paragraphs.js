// A recording as it is shown. The view, the exports and the captions all start from this.

import { clockText } from "./clock.js";
import { retimed } from "./correction.js";
import { asHeard, endsSentence, joined, middle } from "./words.js";

const PAUSE_SECONDS = 2;
// A paragraph ends at the first full stop after this many words. It is shorter if translated, to keep both texts close.
const ENOUGH_WORDS = { alone: 80, translated: 12 };
const MAX_WORDS = 200;

/**
 * `shown` is { speakers: boolean, english: "off" | "beneath" | "only" }. Each paragraph has `words`,
 * the translated words `beneath` them, its `language`, and its speaker's `person` and `name` if they are shown.
 */
export function paragraphsOf(recording, shown) {
  const isShown = (word) => word.held || word.text.trim(); // the user may have deleted it
  return allParagraphs(recording, shown).filter(({ words, beneath }) => words.some(isShown) || beneath.some(isShown));
}

function allParagraphs(recording, shown) {
  const english = shown.english === "off" ? [] : recording.english.filter((word) => middle(word) >= recording.clearedUntil);
  const personOf = (word) => (shown.speakers ? recording.personOf(word.speaker) : undefined);
  const enough = english.length ? ENOUGH_WORDS.translated : ENOUGH_WORDS.alone;
  const isLong = (words, next) => words.length >= (endsSentence(words.at(-1), next) ? enough : MAX_WORDS);
  const isOver = (words, next) => (next.dictated ? asHeard(next).includes("\n\n") : hasPaused(words, next) || isLong(words, next));
  const paragraphs = cut(recording.words, personOf, isOver).map((words) => {
    const person = personOf(words[0]);
    return { words, beneath: [], language: words[0].language, person, name: recording.names[person] };
  });
  const isSentence = (words, next) => hasPaused(words, next) || endsSentence(words.at(-1), next);
  let at = 0;
  for (const sentence of paragraphs.length ? cut(english, personOf, isSentence) : []) {
    const time = middle(sentence[sentence.length >> 1]);
    while (at + 1 < paragraphs.length && time > (paragraphs[at].words.at(-1).end + paragraphs[at + 1].words[0].start) / 2) at++;
    paragraphs[at].beneath.push(...sentence);
  }
  if (!english.length) return paragraphs;
  const translatedTakes = new Set(english.map((word) => word.take));
  return paragraphs.flatMap((paragraph) => {
    if (paragraph.words.every((word) => word.language === "en")) return { ...paragraph, beneath: [] };
    if (shown.english === "beneath" || !translatedTakes.has(paragraph.words[0].take)) return paragraph;
    return paragraph.beneath.length ? { ...paragraph, words: paragraph.beneath, beneath: [], language: "en" } : [];
  });
}

/** The partial text is not translated, so it is hidden when only English is shown. */
export function partialOf(recording, shown) {
  return shown.english === "only" && recording.english.length ? "" : recording.partial;
}

/** A speaker is named where the voice changes. */
export function namesSpeaker(paragraphs, at) {
  return paragraphs[at].name !== undefined && paragraphs[at].name !== paragraphs[at - 1]?.name;
}

export function plainText(recording, shown, withTimes) {
  const blocks = paragraphsOf(recording, shown).map(({ name, words, beneath }, at, all) => {
    const label = (withTimes ? `[${timestamp(words[0].start)}] ` : "") + (namesSpeaker(all, at) ? `${name}: ` : "");
    return [label + joined(words), joined(beneath)].filter(Boolean).join("\n");
  });
  return blocks.join("\n\n");
}

/** As `ced transcribe --timestamps` writes it. */
function timestamp(seconds) {
  return clockText(seconds).padStart(5, "0");
}

/** What the server cuts into subtitles. */
export function subtitleSource(recording, shown) {
  const paragraphs = paragraphsOf(recording, shown);
  const listed = (part) =>
    paragraphs.flatMap((paragraph) =>
      retimed(paragraph[part]).map(({ text, start, end, closes }) => ({ text, start, end, closes, speaker: paragraph.person })),
    );
  const seconds = Math.max(recording.seconds, recording.lastWordEnd);
  return { words: listed("words"), beneath: listed("beneath"), names: { ...recording.names }, seconds };
}

function hasPaused(words, next) {
  return next.start - words.at(-1).end >= PAUSE_SECONDS;
}

/** Cuts words into runs, at a new take or speaker and where `isComplete` says. Words that are being corrected stay a run of their own. */
function cut(words, personOf, isComplete) {
  const runs = [];
  for (const word of words) {
    const run = runs.at(-1);
    const last = run?.at(-1);
    const goesOn = last?.take === word.take && personOf(last) === personOf(word) && last.held === word.held;
    if (goesOn && !isComplete(run, word)) run.push(word);
    else runs.push([word]);
  }
  return runs;
}
