// Sends the newest lines to the captions views, and makes their link.

import { apiKey, askForKey } from "../api-key.js";
import { serverFault } from "../fault.js";
import { openSocket } from "../server/address.js";
import { LastingSocket } from "../server/lasting-socket.js";
import { Field } from "../settings/field.js";
import { recall, remember } from "../storage.js";
import { joined } from "../text/words.js";
import { byId, copyAndSay, SPEAKER_COLOURS } from "../view/dom.js";
import { showFault } from "../view/notice.js";

const JOINED_PAUSE_SECONDS = 4; // after a longer one, the earlier words have left the screen
const MAX_CHARACTERS = 2000;

const [sharing, ground, inEnglish] = ["share-captions", "captions-ground", "captions-english"].map((id) => new Field(id));
let socket = null;
let room = null;
let sent = "{}";

export function wireCaptions() {
  sharing.onChange(connect);
  byId("options").addEventListener("change", showLink);
  byId("copy-link").onclick = () => copyAndSay(byId("captions-link").href, "copy-link");
  byId("new-link").onclick = () => {
    remember("localStorage", "captions-secret", "");
    connect();
  };
  connect();
}

/** `paragraphs` are the running take's recording as it is shown. */
export function shareCaptions(paragraphs, partial) {
  if (!sharing.value) return;
  const [before, last] = [paragraphs.at(-2), paragraphs.at(-1)];
  const isJoined = before && last.words[0].start - before.words.at(-1).end < JOINED_PAUSE_SECONDS;
  const recent = paragraphs.slice(isJoined ? -2 : -1);
  const line = ({ name, person }, words) => ({ name, colour: person % SPEAKER_COLOURS, text: joined(words).slice(-MAX_CHARACTERS) });
  const translated = paragraphs.slice(-3).filter((each) => each.beneath.length || each.language === "en").slice(-recent.length);
  const lines = JSON.stringify({
    spoken: recent.map((each) => line(each, each.words)),
    english: translated.map((each) => line(each, each.beneath.length ? each.beneath : each.words)),
    partial: partial.slice(0, MAX_CHARACTERS),
  });
  if (lines !== sent) socket?.send((sent = lines));
}

function connect() {
  socket?.close();
  socket = room = null;
  showLink();
  if (!sharing.value) return;
  const query = { secret: secret() };
  socket = new LastingSocket(() => openSocket("page/captions", query, apiKey), { onMessage });
}

function onMessage(message) {
  if (message.type === "room") {
    room = message.name;
    return showLink();
  }
  socket.close();
  socket = null;
  if (message.code === "unauthorized") askForKey({ refused: apiKey !== "", onKey: connect });
  else showFault(serverFault(message), connect);
}

/** It is kept, so that a link in a broadcaster's scene goes on working. */
function secret() {
  const fresh = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  const value = recall("localStorage", "captions-secret") || fresh();
  remember("localStorage", "captions-secret", value);
  return value;
}

function showLink() {
  const url = new URL("captions.html", location.href);
  if (ground.value !== "black") url.searchParams.set("ground", ground.value);
  if (inEnglish.value && !byId("captions-english-row").hidden) url.searchParams.set("text", "english");
  url.hash = room;
  byId("captions-link").href = url;
  byId("captions-details").hidden = !room;
}
