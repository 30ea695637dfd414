// The key terms: one a line, or with commas between.

import { setText } from "../view/dom.js";
import { Field } from "./field.js";

export const keytermsField = new Field("keyterms");
let limits = { max_keyterms: Infinity, max_keyterm_characters: Infinity };

keytermsField.element.addEventListener("input", checkKeyterms);

export function adoptKeytermLimits(info) {
  limits = info.limits;
  checkKeyterms();
}

/** Those within the server's limits. */
export function keyterms() {
  return typed().filter(fits).slice(0, limits.max_keyterms);
}

function typed() {
  const text = keytermsField.value.toWellFormed().normalize();
  // The comma of "10,000" is part of its term.
  const terms = text.split(/[\n\t，、]|,(?!\d{3}\b)/).map((term) => term.trim().replace(/\s+/g, " "));
  return [...new Set(terms)].filter(Boolean);
}

function fits(term) {
  return [...term].length <= limits.max_keyterm_characters;
}

function checkKeyterms() {
  const left = typed().length - keyterms().length;
  const limit = `${limits.max_keyterms.toLocaleString("en")} terms of ${limits.max_keyterm_characters} characters`;
  setText("keyterms-fault", left ? `${left} left out: the limit is ${limit}.` : "");
}
