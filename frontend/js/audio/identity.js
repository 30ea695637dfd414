// Recognises a file that is opened again, even among others with the same name and size.

const SLICES = 256;
const SLICE_BYTES = 65_536;

/** Returns { name, size, digest, blob }. The digest covers a whole file up to 16 MiB, and evenly spread slices of a larger one. */
export async function identified(blob) {
  const { name, size } = blob;
  const step = Math.max(SLICE_BYTES, Math.ceil(size / SLICES));
  const slices = Array.from({ length: Math.ceil(size / step) }, (_, at) => blob.slice(at * step, at * step + SLICE_BYTES));
  // The decoder will say why a file cannot be read.
  const bytes = new Uint8Array(await new Blob(slices).arrayBuffer().catch(() => 0));
  let digest = 0x811c9dc5; // FNV-1a, since a page served over plain HTTP has no crypto.subtle
  for (let at = 0; at < bytes.length; at++) digest = Math.imul(digest ^ bytes[at], 0x01000193);
  return { name, size, digest, blob };
}
