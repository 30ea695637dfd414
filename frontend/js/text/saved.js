// Saves the text for as long as the tab is open. It outlives a reload, and no other tab sees it.

import { recall, remember } from "../storage.js";
import { Recording } from "./recording.js";

const VERSION = 1;
// Words are stored as lists, since a browser gives a tab only about five million characters.
const FIELDS = ["text", "start", "end", "take", "speaker", "language", "revised", "closes", "heard", "dictated"];
const LISTS = new Set(["words", "english"]);

/** Returns whether there was room. */
export function save({ recordings, cleared }) {
  const pack = (word) => {
    const values = FIELDS.map((field) => word[field]);
    return values.slice(0, values.findLastIndex((value) => value !== undefined) + 1);
  };
  const text = JSON.stringify({ version: VERSION, recordings, cleared }, (key, value) => (LISTS.has(key) ? value.map(pack) : value));
  return remember("sessionStorage", "text", text);
}

export function load() {
  const unpack = (values) => Object.fromEntries(FIELDS.map((field, i) => [field, values[i] ?? undefined]));
  const saved = JSON.parse(recall("sessionStorage", "text"), (key, value) => (LISTS.has(key) ? value.map(unpack) : value));
  const revived = (list) =>
    (saved?.version === VERSION ? saved[list] : [])
      .map((each) => Object.assign(new Recording(null), each, { partial: "" }))
      .filter((recording) => !recording.isEmpty);
  return { recordings: revived("recordings"), cleared: revived("cleared") };
}
