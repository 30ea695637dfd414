// Resuming after a break, as ced/serving/client/resuming.py does for the Python client.
// Word times are too rough to cut the sound at. So some sound is sent again, and the words that it repeats are dropped.

import { asHeard } from "./words.js";

const OVERLAP_SECONDS = { least: 5, most: 15 }; // a translation can lag by up to the least of these
const LEAD_IN_SECONDS = 1;
const UNCOMMITTED_SECONDS = 12; // no word waits longer for its commit
/** The most sound, before the last that was decoded, that `liveResumeSeconds` asks for. */
export const HEARD_AGAIN_SECONDS = UNCOMMITTED_SECONDS + OVERLAP_SECONDS.most + LEAD_IN_SECONDS;
const EDITS_PER_SECOND = 6; // a second of difference in time counts as this many wrong letters
const CLEARLY_PAST_SECONDS = 1;

/** The time to resume from. It lies in the widest pause within the overlap before the last word. */
export function resumeSeconds(words) {
  const keptUntil = words.at(-1).end;
  let best = { pause: -Infinity };
  for (let at = words.length - 1; at >= 0; at--) {
    const { start } = words[at];
    const pause = at ? start - words[at - 1].end : Infinity;
    const isEarliest = !at || keptUntil - words[at - 1].start > OVERLAP_SECONDS.most;
    if ((isEarliest || keptUntil - start >= OVERLAP_SECONDS.least) && pause > best.pause) best = { pause, start };
    if (isEarliest) break;
  }
  return Math.max(0, Number((best.start - Math.min(best.pause / 2, LEAD_IN_SECONDS)).toFixed(2)));
}

/** Live sound is not kept for long, so words from before a long silence are not heard again. */
export function liveResumeSeconds(words, decodedSeconds) {
  const settled = decodedSeconds - UNCOMMITTED_SECONDS;
  return words.at(-1)?.end >= settled ? resumeSeconds(words) : settled;
}

/** Whether `event` shows that the resumed stream has got past the last of the `kept` words. */
export function hasPassed(kept, event) {
  const keptUntil = kept.at(-1).end;
  if (event.type === "commit") return event.words.at(-1)?.start > keptUntil + CLEARLY_PAST_SECONDS;
  return event.type === "done" || (event.type === "segment" && event.audio_time > keptUntil);
}

/** How many of the first words of `heard` repeat `kept`, by edit distance plus a penalty for ending at another time. */
export function countRepeats(kept, heard) {
  const keys = heard.map(key);
  const letters = keys.flat(); // letters, because "ice cream" may come back as "icecream"
  let edits = Array.from({ length: letters.length + 1 }, (_, i) => i); // edit distances to each prefix of `letters`
  for (const letter of kept.flatMap(key)) {
    const above = edits;
    edits = [above[0] + 1];
    letters.forEach((other, i) => edits.push(Math.min(above[i] + (letter !== other), above[i + 1] + 1, edits[i] + 1)));
  }
  let length = 0;
  const costs = heard.map((word, i) => {
    length += keys[i].length;
    return edits[length] + EDITS_PER_SECOND * Math.abs(word.end - kept.at(-1).end);
  });
  costs.unshift(edits[0] + EDITS_PER_SECOND * CLEARLY_PAST_SECONDS);
  const surely = heard.findLastIndex((word) => word.end < kept.at(-1).end - CLEARLY_PAST_SECONDS) + 1;
  return Math.max(surely, costs.indexOf(Math.min(...costs)));
}

function key(word) {
  return asHeard(word).toLowerCase().match(/[\p{L}\p{N}]/gu) ?? [];
}
