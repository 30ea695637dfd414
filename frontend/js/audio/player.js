// Plays blocks of samples one after another.

const MAX_QUEUED_SECONDS = 20; // a browser may block playback that no click started, so the queue needs a limit

export class Player {
  #context;
  #queuedUntil = 0;

  constructor(sampleRate) {
    this.#context = new AudioContext({ sampleRate });
  }

  play(samples) {
    const { currentTime, sampleRate, destination } = this.#context;
    if (!samples.length || this.#queuedUntil > currentTime + MAX_QUEUED_SECONDS) return;
    const buffer = new AudioBuffer({ length: samples.length, sampleRate });
    buffer.copyToChannel(samples, 0);
    const node = new AudioBufferSourceNode(this.#context, { buffer });
    const at = Math.max(this.#queuedUntil, currentTime);
    node.connect(destination);
    node.start(at);
    this.#queuedUntil = at + buffer.duration;
  }

  close() {
    this.#context.close();
  }
}
