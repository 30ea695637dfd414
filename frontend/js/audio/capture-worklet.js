// Runs on the audio thread: gathers the sound's 128-sample quanta into blocks of 40 ms.

const BLOCK_SAMPLES = Math.round(sampleRate * 0.04);

class Capture extends AudioWorkletProcessor {
  block = new Float32Array(BLOCK_SAMPLES);
  filled = 0;

  process([[samples]]) {
    for (const sample of samples ?? []) {
      this.block[this.filled++] = sample;
      if (this.filled === BLOCK_SAMPLES) {
        this.port.postMessage(this.block);
        this.filled = 0;
      }
    }
    return true;
  }
}

registerProcessor("capture", Capture);
