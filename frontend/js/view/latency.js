// Measures the time from the end of a word until its commit arrives, over the latest words.

const RECENT_WORDS = 30;

export class LatencyMeter {
  #recent = [];

  /** `nowSeconds` is the stream time being spoken as the commit arrives. */
  add(commit, nowSeconds) {
    for (const word of commit.words ?? []) {
      const total = Math.max(0, nowSeconds - word.end);
      const waiting = Math.min(total, Math.max(0, commit.audio_time - word.end));
      this.#recent.push({ totalMs: Math.round(total * 1000), waitingMs: Math.round(waiting * 1000) });
    }
    this.#recent = this.#recent.slice(-RECENT_WORDS);
  }

  /** The word with the median latency, so that its two parts add up; undefined before the first word. */
  get median() {
    const sorted = [...this.#recent].sort((a, b) => a.totalMs - b.totalMs);
    return sorted[Math.floor(sorted.length / 2)];
  }

  reset() {
    this.#recent = [];
  }
}
