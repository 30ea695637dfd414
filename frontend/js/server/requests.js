// What the page asks of the server over HTTP.

import { PageError, sentence, unreachable } from "../errors.js";
import { post } from "./address.js";

const PATIENCE_MS = 15_000;
const BYTES_PER_MS = 50; // the timeout allows for an upload this slow

export async function fetchServerInfo() {
  const response = await fetch("v1/info", { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
  if (!response?.ok) throw unreachable();
  return response.json();
}

export async function fetchSubtitles(shown, format, apiKey) {
  const body = JSON.stringify(shown);
  const signal = AbortSignal.timeout(PATIENCE_MS + Math.round(body.length / BYTES_PER_MS));
  const response = await post(`page/subtitles.${format}`, body, apiKey, signal).catch(() => null);
  if (response?.ok) return response.text();
  const { code, message = "it cannot be reached" } = (await response?.json().catch(() => null)) ?? {};
  throw new PageError("The server made no subtitles.", `${sentence(message)} Copy and Text still work.`, code);
}
