// The recordings as paragraphs in the document. Only what has changed is touched.

import { partialOf, namesSpeaker, paragraphsOf } from "../text/paragraphs.js";
import { joined } from "../text/words.js";
import { element, SPEAKER_COLOURS } from "./dom.js";

export class TextView {
  #view;
  #onSpeaker;
  #editor;
  #sections = new Map(); // by recording: { node, drawn, paragraphs, nodes, partial }

  /** `onSpeaker(recording, person)` is called at a click on a speaker's name. */
  constructor(view, editor, onSpeaker) {
    this.#view = view;
    this.#editor = editor;
    this.#onSpeaker = onSpeaker;
  }

  /** Returns the last recording's paragraphs. */
  draw(recordings, shown) {
    const visible = recordings.filter((recording) => !recording.isEmpty);
    for (const [recording, { node }] of this.#sections) {
      if (visible.includes(recording)) continue;
      node.remove();
      this.#sections.delete(recording);
    }
    visible.forEach((recording, at) => {
      if (!this.#sections.has(recording)) this.#sections.set(recording, { node: element("section", {}, element("h3"), element("div")), nodes: new Map() });
      const section = this.#sections.get(recording);
      if (this.#view.children[at] !== section.node) this.#view.insertBefore(section.node, this.#view.children[at] ?? null);
      update(section.node.firstChild, recording.file || visible.length > 1 ? recording.title : "");
      this.#drawRecording(section, recording, shown);
    });
    return this.#sections.get(visible.at(-1))?.paragraphs ?? [];
  }

  #drawRecording(section, recording, shown) {
    const body = section.node.lastChild;
    const drawn = JSON.stringify([recording.version, shown, this.#editor.isOn]);
    if (section.drawn !== drawn) {
      const paragraphs = paragraphsOf(recording, shown);
      // Nodes are keyed by their first word, so that the paragraph with the caret keeps its place when others come and go.
      const nodes = new Map(paragraphs.map(({ words: [first] }) => [first, section.nodes.get(first) ?? newParagraph()]));
      section.nodes.forEach((node, first) => nodes.has(first) || node.remove());
      Object.assign(section, { drawn, paragraphs, nodes });
      let next = body.firstChild;
      [...nodes.values()].forEach((node, at) => {
        if (node === next) next = node.nextSibling;
        else body.insertBefore(node, next);
        this.#drawParagraph(node, paragraphs[at], namesSpeaker(paragraphs, at), recording);
      });
    }
    const { paragraphs } = section;
    const partial = partialOf(recording, shown);
    const opensTake = partial && (!paragraphs.length || paragraphs.at(-1).words.at(-1).closes?.[0] === "end");
    while (body.children.length > paragraphs.length) body.lastChild.remove();
    if (opensTake) body.append(newParagraph());
    section.partial?.replaceChildren();
    section.partial = body.lastChild?.querySelector(".partial");
    if (partial) section.partial.textContent = partial;
  }

  #drawParagraph(node, { words, beneath, language, person, name }, isNamed, recording) {
    const [speaker, spoken, english] = node.children;
    node.dataset.colour = person === undefined ? "" : person % SPEAKER_COLOURS;
    speaker.hidden = !isNamed;
    speaker.onclick = () => this.#onSpeaker(recording, person);
    update(speaker, isNamed ? name : "");
    if (spoken.lang !== (language ?? "")) spoken.lang = language ?? "";
    this.#drawWords(spoken.firstChild, words, recording);
    this.#drawWords(english, beneath, recording);
  }

  #drawWords(node, words, recording) {
    if (this.#editor.isIn(node)) return;
    update(node, joined(words));
    this.#editor.offer(node, words, recording);
  }
}

function newParagraph() {
  const partial = element("span", { className: "partial", ariaHidden: "true" });
  return element(
    "div",
    { className: "paragraph" },
    element("button", { className: "speaker", type: "button", title: "Rename", dir: "auto", hidden: true }),
    element("p", { className: "spoken", dir: "auto" }, element("span", { className: "committed" }), partial),
    element("p", { className: "english", lang: "en" }),
  );
}

/** Appends where it can, so that a selection stays and a screen reader says only the new words. */
function update(node, text) {
  const old = node.textContent;
  if (text === old) return;
  if (text.startsWith(old)) node.append(text.slice(old.length));
  else node.textContent = text;
}
