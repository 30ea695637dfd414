// What outlives a reload. A browser may forbid storage, or have no room: then it is forgotten.

const PREFIX = "ced.v1.";

export function recall(area, name) {
  try {
    return window[area].getItem(PREFIX + name);
  } catch {
    return null;
  }
}

export function onOtherTab(names, handler) {
  addEventListener("storage", ({ key }) => names.some((name) => key === PREFIX + name) && handler());
}

/** Gives whether it was stored. */
export function remember(area, name, value) {
  try {
    window[area].setItem(PREFIX + name, value);
    return true;
  } catch {
    return false;
  }
}
