// Asks the browser for the microphone, or for the sound of a tab or the system.

import { PageError } from "../errors.js";

// Processing meant for calls clips and gates speech, and the model needs none of it.
const UNPROCESSED = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const MICROPHONE_REFUSALS = {
  NotAllowedError: ["The microphone is blocked.", "Allow it for this site in the address bar, or open a file."],
  NotFoundError: ["No microphone was found.", "Plug one in, or open a file."],
  NotReadableError: ["The microphone is busy.", "Close the program that is using it."],
};
const MICROPHONE_FAILED = ["The microphone could not be opened.", "Check the system's sound settings, or open a file."];
const NOTHING_SHARED = ["Nothing was shared.", "Choose a tab or a screen, and allow the browser to record it."];
const NO_SOUND_SHARED = ["No sound was shared.", "Choose a tab or the whole screen, and turn on its switch for audio."];

/** Browsers that can share a screen but not its sound lack the constraint `suppressLocalAudioPlayback`. */
export function canShareSound() {
  const devices = navigator.mediaDevices;
  return Boolean(devices?.getDisplayMedia && devices.getSupportedConstraints().suppressLocalAudioPlayback);
}

/** `besideCall` turns on echo cancellation, or else shared sound would be heard again from the loudspeakers. */
export function askForMicrophone(besideCall) {
  return navigator.mediaDevices.getUserMedia({ audio: { ...UNPROCESSED, echoCancellation: besideCall } }).catch((error) => {
    throw new PageError(...(MICROPHONE_REFUSALS[error.name] ?? MICROPHONE_FAILED), "no_microphone");
  });
}

export async function askForSharedSound() {
  // No browser shares sound without a picture. The picture is never read.
  const wanted = { audio: UNPROCESSED, video: { frameRate: 1 }, systemAudio: "include", selfBrowserSurface: "exclude" };
  const media = await navigator.mediaDevices.getDisplayMedia(wanted).catch(() => {
    throw new PageError(...NOTHING_SHARED);
  });
  if (media.getAudioTracks().length) return media;
  media.getTracks().forEach((track) => track.stop());
  throw new PageError(...NO_SOUND_SHARED);
}
