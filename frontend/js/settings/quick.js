// The settings card.

import { setText } from "../view/dom.js";
import { Field } from "./field.js";

export const lookAhead = new Field("look-ahead", "look-ahead-ms");
export const play = new Field("play");

export function showLookAhead() {
  const slider = lookAhead.element;
  setText("look-ahead-value", `${slider.value} ms`);
  slider.ariaValueText = `${slider.value} milliseconds`;
  slider.style.setProperty("--filled", `${(100 * slider.value) / slider.max}%`);
}
