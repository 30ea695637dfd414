// Text as a list of words: { text, start, end, take, speaker, language, dictated, revised, closes, heard, held }.
// A word's text holds the space before it and the marks around it, so the texts join with nothing between.
// `heard` is the text before the user corrected it, and `held` marks the words that they are correcting now.

const TIMES = new Set(["start", "end", "audio_time", "committed", "decoded"]);
const CLOSING = /^[^\s¿¡([{“‘«「『（《]*/;
const OPENING = /(?<=\S)[\s¿¡([{“‘«「『（《]+$/;
// The patterns below follow ced/text/scripts.py.
const LETTER = /(?![\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmr}\p{sc=Mymr}\p{sc=Tibt}ー])[\p{L}\p{M}\p{N}]/u.source;
const [ENDS_IN_LETTER, ENDING] = [`${LETTER}$`, `^['’]?${LETTER}`].map((source) => new RegExp(source, "u"));
const SENTENCE_END = /[.!?…。！？؟।]["'”’»」』)）]*$/;
const SHORT_FORMS = "Mr|Mrs|Ms|Messrs|Dr|Prof|St|Mt|Rev|Hon|Gen|Col|Capt|Lt|Sgt|Sen|Gov|vs|cf|Mme|Mlle|Sr|Sra|Srta|Dra|Hr|Fr|Nr|bzw";
const ABBREVIATION = new RegExp(String.raw`(?<![\p{L}\p{N}'’-])(?:(?!I)\p{Lu}|\p{L}(?:\.-?\p{L})+|${SHORT_FORMS})\.$`, "u");

export const middle = (word) => (word.start + word.end) / 2;
export const asHeard = (word) => word.heard ?? word.text;
export const joined = (words) => words.map((word) => word.text).join("").trim();

export function shifted(event, seconds) {
  if (!seconds) return event;
  const later = (key, value) => (TIMES.has(key) ? Math.round((value + seconds) * 1000) / 1000 : value);
  return JSON.parse(JSON.stringify(event), later);
}

/** Adds the text of a commit, a revision or a translation. Endings and marks that come late join the word before. */
export function appendWords(words, event, take) {
  const append = (before, { text, start, end, speaker }) => {
    const last = words.at(-1);
    if (last?.take === take) {
      if (ENDS_IN_LETTER.test(last.text) && ENDING.test(before + text)) return Object.assign(last, { text: last.text + before + text, end });
      const [closing] = before.match(CLOSING);
      // A word that is being corrected may grow, but must lose no character, or the user's caret would move.
      const [opening] = (!last.held && (last.text + closing).match(OPENING)) || [""];
      last.text = (last.text + closing).slice(0, -opening.length || undefined);
      before = opening + before.slice(closing.length);
    } else if (last && !/^\s/.test(before)) {
      before = ` ${before}`;
    }
    words.push({ text: before + text, start, end, take, speaker, language: event.language ?? undefined, dictated: event.dictated || undefined });
  };
  let rest = event.text;
  for (const word of event.words ?? []) {
    const at = word.text ? rest.indexOf(word.text) : -1;
    if (at < 0) continue;
    append(rest.slice(0, at), word);
    rest = rest.slice(at + word.text.length);
  }
  if (words.at(-1)?.take === take) words.at(-1).text += rest;
  else if (rest.trim()) append("", { text: rest, start: event.audio_time, end: event.audio_time });
  return words;
}

/** Puts a revision's words in place of the committed ones, unless the user has corrected any of those. */
export function applyRevision(words, revision, take) {
  const isBefore = (word) => middle(word) < revision.start || (word.revised && middle(word) === revision.start);
  const stop = words.findLastIndex((word) => middle(word) <= revision.end) + 1;
  const first = Math.min(stop, words.findLastIndex(isBefore) + 1);
  if (words.slice(first, stop).some((word) => word.held || word.heard !== undefined)) return;
  const fresh = appendWords([], revision, take).map((word) => ({ ...word, revised: true }));
  if (fresh.length) {
    const spaced = first > 0 && (first === stop || /^\s/.test(words[first].text));
    if (spaced && !/^\s/.test(fresh[0].text)) fresh[0].text = ` ${fresh[0].text}`;
    fresh.at(-1).closes = [words[stop - 1]?.closes?.[0] ?? "length", revision.audio_time];
  }
  words.splice(first, stop - first, ...fresh);
}

export function endsSentence(word, next) {
  const text = asHeard(word);
  const goesOn = text.endsWith(".") && /^(\S|\s+[\p{Ll}\d])/u.test(asHeard(next));
  return SENTENCE_END.test(text) && !ABBREVIATION.test(text) && !goesOn;
}
