// How to reach the server. URLs are relative, so the page also works under a proxy's prefix.

// A header or a subprotocol keeps the key out of proxies' logs, but cannot carry every character.
const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;

export function openSocket(path, query = {}, apiKey = "") {
  const url = withKey(path, query, apiKey);
  url.protocol = url.protocol.replace("http", "ws");
  return Object.assign(new WebSocket(url, TOKEN.test(apiKey) ? ["token", apiKey] : []), { binaryType: "arraybuffer" });
}

export function post(path, body, apiKey, signal) {
  const headers = TOKEN.test(apiKey) ? { Authorization: `Bearer ${apiKey}` } : {};
  return fetch(withKey(path, {}, apiKey), { method: "POST", headers, body, signal });
}

function withKey(path, query, apiKey) {
  const url = new URL(path, location.href);
  url.search = new URLSearchParams(query);
  if (apiKey && !TOKEN.test(apiKey)) url.searchParams.set("api_key", apiKey);
  return url;
}
