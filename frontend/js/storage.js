// Values that outlive a reload. If the browser forbids storage or has no room, they are not kept.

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

/** Returns whether the value was stored. */
export function remember(area, name, value) {
  try {
    window[area].setItem(PREFIX + name, value);
    return true;
  } catch {
    return false;
  }
}
