// A take's buffer of sound: what has not been sent yet, and what a new stream may need again.

export class Backlog {
  #sampleRate;
  #blocks = [];
  #firstSample; // the position of the first block
  #sentBlocks = 0;
  #sentSamples;

  constructor(sampleRate, startSeconds) {
    this.#sampleRate = sampleRate;
    this.#firstSample = this.#sentSamples = Math.round(startSeconds * sampleRate);
  }

  get isSent() {
    return this.#sentBlocks === this.#blocks.length;
  }

  add(samples) {
    this.#blocks.push(samples);
  }

  /** Yields the unsent blocks that begin before `seconds`, and counts them as sent. */
  *takeUntil(seconds) {
    while (!this.isSent && this.#sentSamples < seconds * this.#sampleRate) {
      const block = this.#blocks[this.#sentBlocks++];
      this.#sentSamples += block.length;
      yield block;
    }
  }

  forgetBefore(seconds) {
    while (this.#sentBlocks && this.#firstSample + this.#blocks[0].length <= seconds * this.#sampleRate) {
      this.#firstSample += this.#blocks.shift().length;
      this.#sentBlocks -= 1;
    }
  }

  /** Goes back to the block at `seconds`, or to the first that is kept, and returns its time. */
  rewind(seconds) {
    while (this.#sentBlocks && this.#sentSamples > seconds * this.#sampleRate) {
      this.#sentSamples -= this.#blocks[--this.#sentBlocks].length;
    }
    return this.#sentSamples / this.#sampleRate;
  }
}
