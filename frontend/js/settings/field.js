// A form field whose value the browser remembers.

import { recall, remember } from "../storage.js";
import { byId } from "../view/dom.js";

export class Field {
  #name;

  /** The element's id is also its name in storage, unless `name` is given. */
  constructor(id, name = id) {
    this.element = byId(id);
    this.#name = name;
    this.element.addEventListener("input", () => remember("localStorage", name, this.value));
    this.restore(this.value);
  }

  get value() {
    return this.element.type === "checkbox" ? this.element.checked : this.element.value;
  }

  /** Sets the field to the user's last choice, or to `fallback` if there was none. A menu that lacks the value shows its first. */
  restore(fallback) {
    const { element } = this;
    const wanted = recall("localStorage", this.#name) ?? `${fallback}`;
    if (element.type === "checkbox") element.checked = wanted === "true";
    else element.value = wanted;
    if (element.selectedIndex === -1 || element.selectedOptions?.[0].disabled) element.selectedIndex = 0;
  }

  onChange(handler) {
    this.element.addEventListener("change", handler);
  }
}
