// Notices a server that has stopped answering although its sockets are still open.

const SILENT_MS = 5000;
const SLOW_MS = 30_000;

export class Watchdog {
  #handlers;
  #timer = null;
  #isSilent = false;

  /**
   * `onSilent(true)` is called when the server has been silent for a while, and `onGone()` if it stays silent.
   * `onSilent(false)` is called when it answers again, or when the watch stops.
   */
  constructor(handlers) {
    this.#handlers = handlers;
  }

  /** Restarts the timer at each sign of life. `isSlow` allows more time, as a finished recording needs. */
  feed(isSlow = false) {
    this.stop();
    this.#timer = setTimeout(() => {
      this.#timer = setTimeout(this.#handlers.onGone, SLOW_MS);
      this.#handlers.onSilent((this.#isSilent = true));
    }, isSlow ? SLOW_MS : SILENT_MS);
  }

  stop() {
    clearTimeout(this.#timer);
    if (this.#isSilent) this.#handlers.onSilent((this.#isSilent = false));
  }
}
