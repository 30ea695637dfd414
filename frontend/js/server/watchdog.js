// Notices a server that has stopped answering with its sockets still open.

const SILENT_MS = 5000;

export class Watchdog {
  #onChange;
  #timer = null;
  #silent = false;

  /** `onChange(silent)` is called when the server falls silent, and when it is back or no longer watched. */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** Starts the watch, or starts it afresh at a sign of life. */
  feed() {
    this.stop();
    this.#timer = setTimeout(() => this.#onChange((this.#silent = true)), SILENT_MS);
  }

  stop() {
    clearTimeout(this.#timer);
    if (this.#silent) this.#onChange((this.#silent = false));
  }
}
