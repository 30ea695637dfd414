/** An error in words for the user: a short title, and what to do about it. Notices that only offer something use this class too. */
export class PageError extends Error {
  /** `code` chooses what the page does next, and is never shown. */
  constructor(title, detail, code = null) {
    super(detail);
    this.title = title;
    this.code = code;
  }
}

const SERVER_TITLES = {
  bad_settings: "The server refused a setting.",
  bad_voices: "Speakers are numbered anew.",
  busy: "The server is full.",
  forbidden_origin: "The server does not trust this address.",
  internal: "The server had a fault.",
  no_speaker_model: "The server cannot tell speakers apart.",
  shutting_down: "The server is shutting down.",
  unauthorized: "The API key was refused.",
};

export function serverError({ code, message }) {
  if (code === "idle_timeout") return lost("The connection stood still for too long.");
  // The server's own advice is about a setting that the page does not have.
  if (code === "bad_settings" && message.includes("dictation_commands")) {
    return new PageError("There is no dictation in this language.", "Choose another language, or turn Dictation off.", "no_dictation");
  }
  return new PageError(SERVER_TITLES[code] ?? "The server ended the stream.", sentence(message), code);
}

export function unreachable() {
  return new PageError("The server cannot be reached.", "Check that it is running.", "unreachable");
}

export function lost(title = "The connection was lost.") {
  return new PageError(title, "Your text is kept.", "lost");
}

export function sentence(text) {
  return text.replace(/^./, (first) => first.toUpperCase()).replace(/\.?$/, ".");
}
