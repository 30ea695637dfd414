export const byId = (id) => document.getElementById(id);

/** Unchanged text is left alone, so that a screen reader does not announce it again. */
export function setText(id, text) {
  const element = byId(id);
  if (element.textContent !== text) element.textContent = text;
}
