// The text on the page. Everything from the server enters the document as text nodes, never as markup.

const PARAGRAPH_PAUSE_SECONDS = 2;
const FOLLOW_PIXELS = 48;
const TIMES = new Set(["start", "end", "audio_time"]);

export class Transcript {
  /** The latest recording's `{ commits, segment }`, timed from its start. Microphone takes in a row are one recording. */
  parts = [];
  fileName = null;
  #view;
  #paragraph = null;
  #heading = null;
  #offsetSeconds = 0;
  #lastWordEnd = 0;
  #nextTake = null;

  constructor(view) {
    this.#view = view;
  }

  /** The committed text, a paragraph for each take or long pause. */
  get text() {
    const paragraphs = [...this.#view.querySelectorAll(".committed")].map((span) => span.textContent.trim());
    return paragraphs.filter(Boolean).join("\n\n");
  }

  get isEmpty() {
    return !this.#view.hasChildNodes();
  }

  beginTake(fileName) {
    this.#paragraph = null;
    this.#heading = fileName;
    this.#nextTake = { fileName };
  }

  endTake(seconds) {
    if (!this.#nextTake) this.#offsetSeconds += seconds;
  }

  apply(event) {
    const view = this.#view;
    const following = view.scrollHeight - view.scrollTop - view.clientHeight < FOLLOW_PIXELS;
    if (event.type === "speech_start" && event.start - this.#lastWordEnd > PARAGRAPH_PAUSE_SECONDS) {
      this.#paragraph = null;
    } else if (event.type === "commit") {
      this.#commit(event);
    } else if (event.type === "partial") {
      this.#showPartial(event.text);
    } else if (event.type === "segment") {
      if (!this.#nextTake && this.parts.length) this.parts.at(-1).segment ??= this.#shifted(event);
      this.#showPartial("");
      if (this.#paragraph && event.language) this.#paragraph.lang = event.language;
    }
    if (following) view.scrollTop = view.scrollHeight;
  }

  clear() {
    this.#view.replaceChildren();
    this.#paragraph = null;
    this.parts = [];
    this.#offsetSeconds = 0;
  }

  #commit(event) {
    // A take replaces the previous recording only once it has text, so a false start loses nothing.
    if (this.#nextTake && (this.#nextTake.fileName !== null || this.fileName !== null)) {
      this.parts = [];
      this.#offsetSeconds = 0;
      this.fileName = this.#nextTake.fileName;
    }
    if (this.#nextTake || !this.parts.length || this.parts.at(-1).segment) this.parts.push({ commits: [] });
    this.parts.at(-1).commits.push(this.#shifted(event));
    this.#nextTake = null;
    this.#lastWordEnd = event.words.at(-1)?.end ?? this.#lastWordEnd;
    this.#openParagraph().firstChild.append(event.text);
    this.#showPartial("");
  }

  #shifted(event) {
    return JSON.parse(JSON.stringify(event), (key, value) => (TIMES.has(key) ? value + this.#offsetSeconds : value));
  }

  #showPartial(text) {
    if (!text && !this.#paragraph) return;
    const paragraph = this.#openParagraph();
    paragraph.lastChild.textContent = text;
    if (!paragraph.textContent) {
      paragraph.remove();
      this.#paragraph = null;
    }
  }

  #openParagraph() {
    if (this.#paragraph) return this.#paragraph;
    if (this.#heading !== null) this.#view.append(element("h3", { textContent: this.#heading }));
    this.#heading = null;
    this.#paragraph = element("p", { dir: "auto" });
    this.#paragraph.append(
      element("span", { className: "committed" }),
      element("span", { className: "partial", ariaHidden: "true" }),
    );
    this.#view.append(this.#paragraph);
    return this.#paragraph;
  }
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}
