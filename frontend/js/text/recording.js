// The text of one file, or of a run of live takes, timed from its start.

export class Recording {
  id = Math.random();
  words = [];
  english = [];
  partial = "";
  seconds = 0;
  /** Indexed by the speaker's number. Speakers who are given the same name count as one person. */
  names = [];
  /** { state, first }: the last stream's saved voices, and this recording's number for that stream's speaker 0. */
  voices = null;
  /** Whether its file was stopped, or cut off by an error or a reload, and so can be resumed. */
  unfinished = false;
  /** The words before this time were cleared, so a late revision or translation of them must not show. */
  clearedUntil = 0;
  /** Rises at each change of anything but the partial. */
  version = 0;

  /** `file` is { name, size, digest }, or null for live sound. */
  constructor(file) {
    this.file = file && { name: file.name, size: file.size, digest: file.digest };
  }

  get title() {
    return this.file?.name ?? "Live";
  }

  get isEmpty() {
    return !this.words.length && !this.partial;
  }

  get lastWordEnd() {
    return this.words.at(-1)?.end ?? 0;
  }

  isOf(file) {
    const { name, size, digest = file.digest } = this.file ?? {}; // text that version 0.3 saved has no digest
    return name === file.name && size === file.size && digest === file.digest;
  }

  /** Moves the words so far into a copy of this recording, and returns the copy. */
  takeWords() {
    const part = Object.assign(new Recording(null), structuredClone({ ...this, partial: "" }));
    this.clearedUntil = Math.max(this.clearedUntil, this.lastWordEnd);
    this.words.length = this.english.length = 0;
    this.version += 1;
    return part;
  }

  /** Undoes `takeWords`. */
  prepend(part) {
    for (const list of ["words", "english"]) this[list] = [...part[list], ...this[list]];
    this.clearedUntil = part.clearedUntil;
    this.version += 1;
  }

  /** The same people speak here as in `earlier`. */
  inheritSpeakers({ voices, names }) {
    if (voices) Object.assign(this, { voices, names: [...names] });
  }

  addSpeaker(speaker) {
    while (this.names.length <= speaker) this.names.push(defaultName(this.names.length));
  }

  /** The lowest number that has this speaker's name. */
  personOf(speaker) {
    return speaker === undefined ? undefined : this.names.indexOf(this.names[speaker]);
  }

  /** An empty name restores the default names, which separates speakers who had been joined. */
  rename(person, name) {
    const old = this.names[person];
    this.names = this.names.map((each, speaker) => (each === old ? name || defaultName(speaker) : each));
    this.version += 1;
  }
}

function defaultName(speaker) {
  return `Speaker ${speaker}`;
}
