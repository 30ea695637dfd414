// The captions view: the last two lines of what a page is sharing.

import { openSocket } from "../server/address.js";
import { ReconnectingSocket } from "../server/reconnecting-socket.js";
import { byId, element, setText } from "../view/dom.js";
import { LINGER_MS } from "./linger.js";

const query = new URLSearchParams(location.search);
const room = location.hash.slice(1);
let timer = null;

document.documentElement.dataset.ground = query.get("ground") ?? "black";
addEventListener("hashchange", () => location.reload());

if (/^[0-9a-f]{32}$/.test(room)) {
  let refusal = null;
  new ReconnectingSocket(() => openSocket(`page/captions/${room}`), {
    onMessage(message) {
      refusal = message.type === "error" ? `No captions: ${message.message}.` : null;
      if (message.type === "lines") show(message.lines);
    },
    onDrop: () => setText("state", refusal ?? "Waiting for the page that shares these captions…"),
  });
} else {
  setText("state", "This link is not whole. On ced's page, open Options, turn on Captions view, and use the link there.");
}

function show({ spoken = [], english = [], partial = "" }) {
  const inEnglish = query.get("text") === "english";
  const lines = (inEnglish ? english : spoken).map(({ name, colour, text }, at, all) => {
    const isNamed = name !== undefined && name !== all[at - 1]?.name;
    const line = element("p", { dir: "auto" }, isNamed ? element("b", {}, element("bdi", {}, name), ": ") : "", text);
    line.dataset.colour = colour ?? "";
    return element("div", {}, line);
  });
  if (partial && !inEnglish) {
    if (!lines.length) lines.push(element("div", {}, element("p", { dir: "auto" })));
    lines.at(-1).firstChild.append(element("span", { className: "partial" }, partial));
  }
  setText("state", lines.length || timer ? "" : "Captions will show here.");
  if (!lines.length && !timer) return;
  byId("lines").replaceChildren(...lines);
  clearTimeout(timer);
  timer = setTimeout(() => byId("lines").replaceChildren(), LINGER_MS);
}
