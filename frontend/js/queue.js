// The files that wait for their turn.

import { askForKey } from "./api-key.js";
import { identified } from "./audio/identity.js";
import { PageError } from "./errors.js";
import { hideNotices, showError, showNotice } from "./view/notice.js";

const MAX_FILES = 100;
const NAMED_FILES = 3;

export class Queue {
  #waiting = []; // { file, again }
  #recorder;
  #transcript;
  #adding = Promise.resolve();

  constructor(recorder, transcript) {
    this.#recorder = recorder;
    this.#transcript = transcript;
  }

  add(blobs) {
    this.#adding = this.#adding.then(() => this.#add(blobs)); // in the order that they were opened
  }

  /** Transcribes a file again, ahead of the others. The new text replaces the old. */
  hearAgain(file) {
    if (this.#recorder.file === file) this.#recorder.abandon();
    this.#waiting.unshift({ file, again: true });
    this.next();
  }

  /** Starts the next file that is not yet transcribed, if the recorder is free. */
  next() {
    while (this.#waiting.length && !this.#recorder.isBusy) {
      if (this.#recorder.lacksKey) {
        askForKey({ onKey: () => this.next() }); // the file keeps its place if no key is given
        break;
      }
      const { file, again } = this.#waiting.shift();
      const text = this.#transcript.textOf(file);
      if (again || !text || text.unfinished) {
        this.#recorder.start(file, again);
        break;
      }
      const action = { label: "Transcribe again", run: () => this.hearAgain(file) };
      const holds = () => this.#transcript.textOf(file) === text;
      const offer = new PageError(`${file.name} is already transcribed.`, "A new text would take the place of the one below, and of your corrections.");
      showNotice("file", offer, { action, calm: true, holds, adds: true });
    }
    this.show();
  }

  show() {
    const { length } = this.#waiting;
    if (!length) return hideNotices("queue");
    const names = this.#waiting.slice(0, NAMED_FILES).map(({ file }) => file.name).join(", ") + (length > NAMED_FILES ? "…" : "");
    const action = this.#recorder.isBusy
      ? { label: "Empty the queue", run: () => (this.#waiting = []) }
      : { label: "Start the next", run: () => this.next() };
    showNotice("queue", new PageError(length > 1 ? `${length} files are waiting:` : "1 file is waiting:", names), { action, calm: true });
  }

  async #add(blobs) {
    const room = Math.max(0, MAX_FILES - this.#waiting.length);
    const files = [];
    for (const blob of blobs.slice(0, room)) files.push({ file: await identified(blob), again: false });
    if (this.#recorder.isBusy) {
      this.#waiting.push(...files);
    } else {
      hideNotices("file");
      this.#waiting.unshift(...files); // ahead of files that were left waiting when the user stopped
    }
    if (blobs.length > room) {
      const detail = `${blobs[room].name} and those after it were left out.`;
      showError("file", new PageError(`The queue holds ${MAX_FILES} files.`, detail), null, { adds: true });
    }
    this.next();
  }
}
