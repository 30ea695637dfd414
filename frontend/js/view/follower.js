// Keeps the newest words in sight, unless the reader has scrolled up or is correcting a word.

const AT_END_PIXELS = 4;

export class Follower {
  #view;
  #button;
  #following = true;
  #top = 0;

  /** `button` shows while the reader is away from the end, and goes back to it. */
  constructor(view, button) {
    this.#view = view;
    this.#button = button;
    view.addEventListener("scroll", () => this.#noteReader());
    new ResizeObserver(() => this.around(() => {})).observe(view);
    button.onclick = () => {
      view.scrollTop = view.scrollHeight;
      view.focus();
    };
  }

  /** Runs a change of the text. It reads the scroll position first, since scroll events come late. */
  around(change) {
    this.#noteReader();
    change();
    if (this.#following && !document.activeElement?.isContentEditable) this.#view.scrollTop = this.#view.scrollHeight;
    this.#top = this.#view.scrollTop;
    this.#noteReader();
  }

  /** Only scrolling up stops the following. Distance from the end does not, since a notice or a resize causes that too. */
  #noteReader() {
    const { scrollTop, scrollHeight, clientHeight } = this.#view;
    if (scrollHeight - scrollTop - clientHeight <= AT_END_PIXELS) this.#following = true;
    else if (scrollTop < this.#top) this.#following = false;
    this.#top = scrollTop;
    this.#button.hidden = this.#following;
  }
}
