// The last seconds of a stream: the sound as heard, how much of it is committed, and each committed word.

const PIXELS_PER_SECOND = 110;
const BAR_SECONDS = 0.04;
const KEPT_SECONDS = 20;
const MAX_SECONDS_PAST_DECODER = 1.5;
const WAVE = { middle: 30, reach: 26 };
const WORDS = { top: 66, rows: 3, rowHeight: 21, height: 19, padding: 4 };
const AXIS_Y = 146;

export function clockText(seconds) {
  const whole = Math.floor(seconds);
  const padded = (count) => String(count % 60).padStart(2, "0");
  const minutes = Math.floor(whole / 60);
  return `${minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${padded(minutes)}`}:${padded(whole)}`;
}

export class Timeline {
  lookAheadSeconds = 0;
  /** For a file sent at full speed, whose newest audio is far ahead of its words. */
  followsDecoder = false;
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
    this.heardSeconds = this.decodedSeconds = startSeconds;
    this.#redraw();
  }

  addAudio(samples, sampleRate) {
    const lastBar = this.bars.at(-1);
    samples.forEach((sample, i) => {
      const index = Math.floor((this.heardSeconds + i / sampleRate) / BAR_SECONDS);
      if (!(this.bars.at(-1)?.index >= index)) this.bars.push({ index, peak: 0 });
      const bar = this.bars.at(-1);
      bar.peak = Math.max(bar.peak, Math.abs(sample));
    });
    this.heardSeconds += samples.length / sampleRate;
    const oldest = this.heardSeconds - KEPT_SECONDS;
    while (this.bars[0]?.index * BAR_SECONDS < oldest) this.bars.shift();
    while (this.words[0]?.start < oldest) this.words.shift();
    while (this.spans.length > 1 && this.spans[0].end < oldest) this.spans.shift();
    if (this.bars.at(-1) !== lastBar) this.#redraw();
  }

  apply(event) {
    const span = this.spans.at(-1);
    if (event.type === "speech_start") {
      this.spans.push({ start: event.start, end: event.start, open: true });
    } else if (event.type === "progress") {
      this.decodedSeconds = event.decoded;
      if (span) span.end = Math.max(span.end, event.committed);
    } else if (event.type === "segment" && span) {
      Object.assign(span, { end: Math.max(span.end, event.end), open: event.reason === "length" });
    } else if (event.type === "commit") {
      event.words?.forEach((word) => this.#place(word));
    } else if (event.type === "ready" || event.type === "configured") {
      this.lookAheadSeconds = event.look_ahead_ms / 1000;
    } else if (event.type === "done") {
      this.decodedSeconds = this.heardSeconds;
    }
    this.#redraw();
  }

  /** A label is often wider than its word is long, so it takes the first row with room. */
  #place({ text, start, end }) {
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
    const lead = this.followsDecoder ? MAX_SECONDS_PAST_DECODER : Infinity;
    const newest = Math.min(this.heardSeconds, this.decodedSeconds + lead);
    const scroll = Math.max(0, newest * PIXELS_PER_SECOND - (width - 28));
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
    const loudest = Math.max(0.1, ...this.bars.map((bar) => bar.peak));
    for (const { index, peak } of this.bars) {
      const time = (index + 0.5) * BAR_SECONDS;
      const committed = this.spans.some((span) => span.start <= time && time <= span.end);
      const ahead = last?.open && last.end < time && time <= last.end + this.lookAheadSeconds;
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
