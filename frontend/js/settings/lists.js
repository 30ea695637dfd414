// The key terms and the replacements, which the user types as lists.

import { setText } from "../view/dom.js";
import { Field } from "./field.js";

// These follow `replace` in ced/settings.py.
const MAX_PAIRS = 1000;
const PAIR = /^(?=.{0,300}$)(?=[^=]*[\p{L}\p{N}])[^=\p{Cc}]{1,100}=\P{Cc}*$/u;
let limits = { max_keyterms: Infinity, max_keyterm_characters: Infinity };

class List extends Field {
  #form;

  /** `form` has the `separator` of items, `usable(items)`, and `rule()`, which says why others are left out. */
  constructor(id, form) {
    super(id);
    this.#form = form;
    this.element.addEventListener("input", () => this.check());
    this.check();
  }

  get items() {
    return this.#form.usable(this.#typed);
  }

  check() {
    const left = this.#typed.length - this.items.length;
    setText(`${this.element.id}-error`, left ? `${left} left out: ${this.#form.rule()}.` : "");
  }

  get #typed() {
    const items = this.value.toWellFormed().normalize().split(this.#form.separator);
    return [...new Set(items.map((item) => item.trim().replace(/\s+/g, " ")))].filter(Boolean);
  }
}

export const keyterms = new List("keyterms", {
  separator: /[\n\t，、]|,(?!\d{3}\b)/, // the comma of "10,000" is part of its term
  usable: (terms) => terms.filter((term) => [...term].length <= limits.max_keyterm_characters).slice(0, limits.max_keyterms),
  rule: () => `the limit is ${limits.max_keyterms.toLocaleString("en")} terms of ${limits.max_keyterm_characters} characters`,
});

export const replacements = new List("replacements", {
  separator: "\n",
  usable: (pairs) => pairs.filter((pair) => PAIR.test(pair)).slice(0, MAX_PAIRS),
  rule: () => "write a phrase, then =, then its text. The limit is 1,000 lines of 300 characters, with 100 before the =",
});

export function adoptListLimits(info) {
  limits = info.limits;
  keyterms.check();
}
