// The last seconds of a stream: the sound as heard, how much of it is committed, and each committed word.

import { clockText } from "../text/clock.js";

const PIXELS_PER_SECOND = 110;
const BAR_SECONDS = 0.04;
const PEAK_STRIDE = 4; // reading only every fourth sample draws the same bars, and saves time on hours of sound
const KEPT_SECONDS = 20;
const MAX_SECONDS_PAST_COMMITTED = 1.5;
const MAX_SECONDS_BEHIND = 120;
const WAVE = { middle: 30, reach: 26 };
const WORDS = { top: 66, rows: 3, rowHeight: 21, height: 19, padding: 4 };
const AXIS_Y = 146;

export class Timeline {
  lookAheadSeconds = 0;
  /** For a file sent at full speed, whose newest audio is far ahead of its words. */
  followsWords = false;
  #canvas;
  #pen;
  #frame = null;

  constructor(canvas) {
    this.#canvas = canvas;
    this.#pen = canvas.getContext("2d");
    this.reset();
    new ResizeObserver(() => this.#redraw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#redraw());
  }

  reset(startSeconds = 0) {
    this.bars = []; // { index, peak }
    this.spans = []; // committed audio: { start, end, open }
    this.words = []; // { text, start, width, row }
    this.rowEnds = Array(WORDS.rows).fill(-Infinity);
    this.heardSeconds = this.committedSeconds = startSeconds;
    this.#redraw();
  }

  addAudio(samples, sampleRate) {
    const lastBar = this.bars.at(-1);
    let bar = lastBar;
    for (let i = 0; i < samples.length; i += PEAK_STRIDE) {
      const index = Math.floor((this.heardSeconds + i / sampleRate) / BAR_SECONDS);
      if (!(bar?.index >= index)) this.bars.push((bar = { index, peak: 0 }));
      bar.peak = Math.max(bar.peak, Math.abs(samples[i]));
    }
    this.heardSeconds += samples.length / sampleRate;
    const oldest = this.#newestShown - KEPT_SECONDS;
    while (this.bars[0]?.index * BAR_SECONDS < oldest) this.bars.shift();
    while (this.words[0]?.start < oldest) this.words.shift();
    while (this.spans.length > 1 && this.spans[0].end < oldest) this.spans.shift();
    if (!this.followsWords && bar !== lastBar) this.#redraw();
  }

  apply(event) {
    const span = this.spans.at(-1);
    if (event.type === "speech_start") {
      this.spans.push({ start: event.start, end: event.start, open: true });
    } else if (event.type === "progress") {
      this.committedSeconds = event.committed;
      if (span) span.end = Math.max(span.end, event.committed);
    } else if (event.type === "segment" && span) {
      Object.assign(span, { end: Math.max(span.end, event.end), open: event.reason === "length" });
    } else if (event.type === "commit") {
      event.words?.forEach((word) => this.#place(word));
    } else if (event.type === "ready" || event.type === "configured") {
      this.lookAheadSeconds = event.look_ahead_ms / 1000;
    } else if (event.type === "done") {
      this.committedSeconds = this.heardSeconds;
    }
    this.#redraw();
  }

  get #newestShown() {
    if (!this.followsWords) return this.heardSeconds;
    const followed = Math.max(this.committedSeconds + MAX_SECONDS_PAST_COMMITTED, this.heardSeconds - MAX_SECONDS_BEHIND);
    return Math.min(this.heardSeconds, followed);
  }

  /** A label is often wider than its word's stretch of time, so it goes into the first row that has room. */
  #place({ text, start, end }) {
    if (start < this.#newestShown - KEPT_SECONDS) return;
    this.#pen.font = this.#font(12, 500);
    const label = this.#pen.measureText(text).width + 2 * WORDS.padding;
    const length = Math.max(3, (end - start) * PIXELS_PER_SECOND - 2);
    const left = start * PIXELS_PER_SECOND;
    let row = this.rowEnds.findIndex((rowEnd) => rowEnd <= left);
    if (row < 0) row = this.rowEnds.indexOf(Math.min(...this.rowEnds));
    const width = Math.max(label, length);
    this.rowEnds[row] = left + width + 1;
    this.words.push({ text, start, length, width, row });
  }

  #font(size, weight) {
    return `${weight} ${size}px ${getComputedStyle(this.#canvas).fontFamily}`;
  }

  #redraw() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      this.#draw();
    });
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    const size = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
    if (size.width !== this.#canvas.width || size.height !== this.#canvas.height) Object.assign(this.#canvas, size);
    this.#pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.#pen.clearRect(0, 0, width, height);
    const style = getComputedStyle(this.#canvas);
    const fill = (colour) => (this.#pen.fillStyle = style.getPropertyValue(`--${colour}`));
    const scroll = Math.max(0, this.#newestShown * PIXELS_PER_SECOND - (width - 28));
    const x = (seconds) => seconds * PIXELS_PER_SECOND - scroll;

    this.#drawAxis(x, fill, Math.floor(scroll / PIXELS_PER_SECOND), width);
    this.#drawAudio(x, fill);
    this.#drawWords(x, fill);
    if (this.heardSeconds > 0) {
      fill("ink");
      this.#box(x(this.heardSeconds) + 2, 0, 1.5, AXIS_Y - 14, 1);
    }
  }

  #drawAxis(x, fill, firstSecond, width) {
    this.#pen.font = this.#font(11, 400);
    for (let second = firstSecond; x(second) < width; second++) {
      fill("line");
      this.#pen.fillRect(Math.round(x(second)), 0, 1, AXIS_Y + 2);
      fill("muted");
      this.#pen.fillText(clockText(second), x(second) + 5, AXIS_Y);
    }
    fill("line");
    this.#pen.fillRect(0, WAVE.middle - 0.5, width, 1);
  }

  #drawAudio(x, fill) {
    const last = this.spans.at(-1);
    const bars = this.bars.filter((bar) => bar.index * BAR_SECONDS < this.#newestShown + 1);
    const loudest = Math.max(0.1, ...bars.map((bar) => bar.peak));
    for (const { index, peak } of bars) {
      const time = (index + 0.5) * BAR_SECONDS;
      const committed = this.spans.some((span) => span.start <= time && time <= span.end);
      const ahead = !this.followsWords && last?.open && last.end < time && time <= last.end + this.lookAheadSeconds;
      const reach = Math.max(1, WAVE.reach * (peak / loudest) ** 0.7);
      fill(committed ? "accent" : ahead ? "ahead" : "heard");
      this.#box(x(index * BAR_SECONDS), WAVE.middle - reach, 2.6, 2 * reach, 1.3);
    }
  }

  #drawWords(x, fill) {
    this.#pen.font = this.#font(12, 500);
    for (const { text, start, length, width, row } of this.words) {
      const top = WORDS.top + row * WORDS.rowHeight;
      fill("accent-soft");
      this.#box(x(start), top, width, WORDS.height, 4);
      fill("accent");
      this.#box(x(start), top + WORDS.height - 2, length, 2, 1);
      fill("ink");
      this.#pen.fillText(text, x(start) + WORDS.padding, top + 13);
    }
  }

  #box(left, top, width, height, radius) {
    this.#pen.beginPath();
    this.#pen.roundRect(left, top, width, height, radius);
    this.#pen.fill();
  }
}
