// Sends the newest lines to the captions views, and makes their link.

import { apiKey, askForKey, onNewKey } from "../api-key.js";
import { PageError, serverError } from "../errors.js";
import { openSocket } from "../server/address.js";
import { ReconnectingSocket } from "../server/reconnecting-socket.js";
import { Field } from "../settings/field.js";
import { onOtherTab, recall, remember } from "../storage.js";
import { joined, middle } from "../text/words.js";
import { byId, copyAndSay, SPEAKER_COLOURS } from "../view/dom.js";
import { hideNotices, showError, showNotice } from "../view/notice.js";
import { LINGER_MS } from "./linger.js";

const JOINED_PAUSE_SECONDS = 4; // after a longer pause, the earlier paragraph is no longer shown
const MAX_CHARACTERS = 2000;

const [sharing, ground, inEnglish] = ["share-captions", "captions-ground", "captions-english"].map((id) => new Field(id));
let socket = null;
let room = null;
let sent = "{}";
let timer = null;
let gone = {}; // { recording, until }: words that have left the screen, and must not come back

export function wireCaptions() {
  sharing.onChange(connect);
  onNewKey(() => socket || connect());
  byId("options").addEventListener("change", showLink);
  byId("copy-link").onclick = () => copyAndSay(byId("captions-link").href, "copy-link");
  byId("new-link").onclick = () => {
    remember("localStorage", "captions-secret", newSecret());
    connect();
  };
  // All tabs share under one link, so they must all follow when one changes it or stops sharing.
  onOtherTab(["captions-secret", "share-captions"], () => {
    sharing.restore(false);
    connect();
  });
  connect();
}

/** `shown` are the paragraphs of the running take's `recording`. */
export function shareCaptions(recording, shown, partial) {
  if (!sharing.value) return;
  const fresh = (words) => words.filter((word) => gone.recording !== recording || middle(word) > gone.until);
  const paragraphs = shown
    .slice(-3)
    .map((each) => ({ ...each, words: fresh(each.words), beneath: fresh(each.beneath) }))
    .filter((each) => each.words.length);
  const [before, last] = [paragraphs.at(-2), paragraphs.at(-1)];
  const isJoined = before && last.words[0].start - before.words.at(-1).end < JOINED_PAUSE_SECONDS;
  const recent = paragraphs.slice(isJoined ? -2 : -1);
  const line = ({ name, person }, words) => ({ name, colour: person % SPEAKER_COLOURS, text: joined(words).slice(-MAX_CHARACTERS) });
  const translated = paragraphs.filter((each) => each.beneath.length || each.language === "en").slice(-recent.length);
  const lines = JSON.stringify({
    spoken: recent.map((each) => line(each, each.words)),
    english: translated.map((each) => line(each, each.beneath.length ? each.beneath : each.words)),
    partial: partial.slice(0, MAX_CHARACTERS),
  });
  if (lines === sent) return;
  socket?.send((sent = lines));
  clearTimeout(timer);
  timer = setTimeout(() => {
    gone = { recording, until: Math.max(recording.lastWordEnd, recording.english.at(-1)?.end ?? 0) };
    socket?.send((sent = "{}"));
  }, LINGER_MS);
}

function connect() {
  socket?.close();
  socket = room = null;
  hideNotices("captions");
  showLink();
  if (!sharing.value) return;
  const query = { secret: secret() };
  socket = new ReconnectingSocket(() => openSocket("page/captions", query, apiKey), { onMessage });
}

function onMessage(message) {
  if (message.type === "room") {
    room = message.name;
    return showLink();
  }
  socket.close();
  socket = null;
  if (message.code !== "unauthorized") return showError("captions", serverError(message), connect);
  const ask = () => {
    const error = new PageError("Captions are not being shared.", "They need the API key.");
    showNotice("captions", error, { action: { label: "Give the key", run: ask }, calm: true });
    askForKey({ refused: apiKey !== "" });
  };
  ask();
}

/** The secret is stored, so that a link that was set up in broadcasting software keeps working. */
function secret() {
  const value = recall("localStorage", "captions-secret") || newSecret();
  remember("localStorage", "captions-secret", value);
  return value;
}

function newSecret() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function showLink() {
  const url = new URL("captions.html", location.href);
  if (ground.value !== "black") url.searchParams.set("ground", ground.value);
  if (inEnglish.value && !byId("captions-english-row").hidden) url.searchParams.set("text", "english");
  url.hash = room;
  byId("captions-link").href = url;
  byId("captions-details").hidden = !room;
}
