// All the text on the page. It fires "change", and "room" when the browser runs out of room to keep it, or has room again.

import { Recording } from "./recording.js";
import { load, save } from "./saved.js";
import { TakeWriter } from "./take-writer.js";
import { resumeSeconds } from "./splice.js";

const SAVE_MS = 2000;

export class Transcript extends EventTarget {
  recordings;
  /** What Clear took away, until it is undone or the next Clear. */
  cleared;
  isSaved = true;
  #writing = null; // { recording, writer, replaces }
  #saveTimer = null;

  constructor() {
    super();
    Object.assign(this, load());
    addEventListener("pagehide", () => this.#save());
    addEventListener("beforeunload", (event) => this.#save() || event.preventDefault());
  }

  get withWords() {
    return this.recordings.filter((recording) => recording.words.length);
  }

  get voices() {
    return this.#writing.recording.voices?.state;
  }

  textOf(file) {
    return this.withWords.findLast((recording) => recording.isOf(file));
  }

  /** The time that `file` would resume from, or null if it would start afresh. */
  resumePoint(file) {
    const recording = this.textOf(file);
    return recording?.unfinished ? resumeSeconds(recording.words) : null;
  }

  /** `file` is null for live sound. With `again`, a file's new text replaces its earlier text, unless it stops short of that. */
  beginTake(file, { resumedAt, again, maxSpeakers }) {
    const last = this.recordings.at(-1);
    const goesOn = file ? resumedAt !== null && this.textOf(file) : last?.file === null && last;
    const recording = goesOn || new Recording(file);
    const replaces = again ? this.textOf(file) : undefined;
    if (!goesOn) {
      const earlier = file ? replaces : this.recordings.findLast((each) => each.file === null);
      // If the user now allows fewer speakers than were found earlier, those were wrong and must not be kept.
      if (earlier?.names.length <= maxSpeakers) recording.inheritSpeakers(earlier);
      this.recordings.push(recording);
    }
    recording.unfinished = file !== null;
    this.#writing = { recording, writer: new TakeWriter(recording, goesOn ? resumedAt : null), replaces };
  }

  resumeTake(decodedSeconds) {
    return this.#writing.writer.resume(decodedSeconds);
  }

  apply(event) {
    const { recording, writer, replaces } = this.#writing;
    const { version, partial } = recording;
    writer.apply(event);
    if (replaces && writer.hasWritten) {
      this.recordings = this.recordings.filter((each) => each !== replaces);
      if (recording.lastWordEnd >= replaces.lastWordEnd) this.#writing.replaces = undefined;
    }
    if (recording.version !== version || recording.partial !== partial) this.changed();
  }

  /** Returns whether the take's recording has words of its own. */
  endTake(heardSeconds, brokenOff) {
    const { recording, writer } = this.#writing;
    if (brokenOff) this.recordings = this.#keptAtBreak();
    this.#writing = null;
    writer.close(heardSeconds);
    recording.unfinished &&= brokenOff;
    this.recordings = this.recordings.filter((each) => !each.isEmpty);
    this.changed();
    return recording.file ? recording.words.length > 0 : writer.hasWritten;
  }

  /** A take that is running goes on in an empty page. */
  clear() {
    const open = this.#writing?.recording;
    const taken = this.recordings.map((each) => (each === open ? each.takeWords() : each));
    this.cleared = taken.filter((each) => !each.isEmpty);
    this.recordings = open ? [open] : [];
    if (open) this.#writing.replaces = undefined;
    this.changed();
  }

  undoClear() {
    const rest = (part) => this.recordings.find((each) => each.id === part.id);
    for (const part of this.cleared.filter(rest)) rest(part).prepend(part);
    const isOvertaken = (part) =>
      part.unfinished && this.recordings.some((each) => each.isOf(part.file) && (each === this.#writing?.recording || each.lastWordEnd >= part.lastWordEnd));
    this.recordings = [...this.cleared.filter((part) => !rest(part) && !isOvertaken(part)), ...this.recordings];
    this.cleared = [];
    this.changed();
  }

  changed() {
    this.#saveTimer ??= setTimeout(() => this.#save(), SAVE_MS);
    this.dispatchEvent(new Event("change"));
  }

  /** The recordings to keep if the take stopped now. An unfinished second transcript of a file yields to the first. */
  #keptAtBreak() {
    const { recording, replaces } = this.#writing ?? {};
    return [...new Set(this.recordings.map((each) => (replaces && each === recording ? replaces : each)))];
  }

  #save() {
    clearTimeout(this.#saveTimer);
    this.#saveTimer = null;
    const recordings = this.#keptAtBreak();
    const wasSaved = this.isSaved;
    this.isSaved = save({ recordings, cleared: this.cleared }) || save({ recordings, cleared: [] }) || !this.withWords.length;
    if (this.isSaved !== wasSaved) this.dispatchEvent(new Event("room"));
    return this.isSaved;
  }
}
