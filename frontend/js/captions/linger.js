/** How long captions stay after their last change. */
export const LINGER_MS = 6000;
