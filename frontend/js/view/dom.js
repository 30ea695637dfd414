export const byId = (id) => document.getElementById(id);

/** Unchanged text is left alone, so that a screen reader does not announce it again. */
export function setText(id, text) {
  const element = byId(id);
  if (element.textContent !== text) element.textContent = text;
}

/** Text enters the document as text nodes, never as markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function copyToClipboard(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page served over plain HTTP has no clipboard API.
    document.addEventListener("copy", (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    }, { once: true });
    return document.execCommand("copy");
  }
}

/** Copies `text`, and says for a moment in the label with this id whether that worked. */
export async function copyAndSay(text, id) {
  const label = byId(id);
  label.dataset.text ??= label.textContent;
  setText(id, (await copyToClipboard(text)) ? "Copied" : "Not copied");
  label.classList.add("speaking");
  setTimeout(() => {
    setText(id, label.dataset.text);
    label.classList.remove("speaking");
  }, 1500);
}

export const SPEAKER_COLOURS = 6; // in theme.css
