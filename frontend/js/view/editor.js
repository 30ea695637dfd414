// Lets the user type in the solid text, while Edit is on.

import { Correction } from "../text/correction.js";

export class Editor {
  isOn = false;
  #button;
  #onChange;
  #offered = new WeakMap(); // by node: { words, recording }
  #open = null; // { node, recording, correction }, while the caret is in a node

  /** `onChange()` must draw the text afresh. */
  constructor(view, button, onChange) {
    this.#button = button;
    this.#onChange = onChange;
    button.onclick = () => this.turn(!this.isOn);
    view.addEventListener("dblclick", ({ target }) => {
      if (this.isOn || !this.#offered.has(target)) return;
      this.turn(true);
      makeEditable(target, true); // now, so that the word stays selected
      target.focus();
    });
    view.addEventListener("focusin", ({ target }) => this.#enter(target));
    view.addEventListener("focusout", () => this.#leave());
    view.addEventListener("input", ({ target }) => {
      const isOpen = this.isIn(target); // the browser's undo also changes a node that the caret has left
      const { words, recording } = this.#offered.get(target);
      const correction = isOpen ? this.#open.correction : new Correction(words);
      correction.change(target.textContent);
      if (!isOpen) correction.release();
      this.#changed(recording);
    });
    view.addEventListener("keydown", (event) => {
      if (!this.#open || event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      event.preventDefault();
      event.stopPropagation(); // Escape would stop the recording too
      view.focus({ preventScroll: true });
    });
  }

  turn(on) {
    this.#button.ariaPressed = this.isOn = on;
    this.#onChange();
  }

  /** Whether the caret is in this node, whose text must then not be redrawn. */
  isIn(node) {
    return this.#open?.node === node;
  }

  /** Notes that `node` shows these `words`, so that the user can edit them there. */
  offer(node, words, recording) {
    this.#offered.set(node, { words, recording });
    makeEditable(node, this.isOn && words.length > 0);
  }

  #enter(node) {
    if (!this.#offered.has(node)) return;
    this.#leave(); // a node that is removed may lose the focus without an event
    const { words, recording } = this.#offered.get(node);
    this.#open = { node, recording, correction: new Correction(words) };
  }

  #leave() {
    if (!this.#open) return;
    this.#open.correction.release();
    this.#changed(this.#open.recording);
    this.#open = null;
  }

  #changed(recording) {
    recording.version += 1;
    this.#onChange();
  }
}

function makeEditable(node, editable) {
  if (node.hasAttribute("contenteditable") === editable) return;
  if (editable) node.setAttribute("contenteditable", "plaintext-only");
  else node.removeAttribute("contenteditable");
  node.role = editable ? "textbox" : null;
  node.ariaLabel = editable ? "Paragraph" : null;
}
