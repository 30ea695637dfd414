// The microphone as an audio source, at whatever rate the browser runs: some refuse a forced one.

import { unreachable } from "../connection.js";
import { Fault } from "../fault.js";

const REFUSALS = {
  NotAllowedError: ["The microphone is blocked.", "Allow it for this site in the address bar, or open a file."],
  NotFoundError: ["No microphone was found.", "Plug one in, or open a file."],
  NotReadableError: ["The microphone is busy.", "Close the program that is using it."],
};

export async function openMicrophone() {
  if (!navigator.mediaDevices) {
    throw new Fault("The microphone needs a secure page.", "Use localhost or HTTPS. Files work here as well.");
  }
  const context = new AudioContext(); // before any await: Safari starts one only inside the click
  let media;
  try {
    // First, so that no speech is lost between the microphone's opening and its being read.
    await context.audioWorklet.addModule(new URL("capture-worklet.js", import.meta.url)).catch(() => {
      throw unreachable();
    });
    // Processing meant for calls clips and gates speech, and the model needs none of it.
    media = await navigator.mediaDevices.getUserMedia({
      audio: { echoCancellation: false, noiseSuppression: false, autoGainControl: false },
    });
    return new Microphone(context, media);
  } catch (error) {
    media?.getTracks().forEach((track) => track.stop());
    context.close();
    if (error instanceof Fault) throw error;
    throw new Fault(...(REFUSALS[error.name] ?? ["The microphone could not be opened.", error.message]));
  }
}

class Microphone {
  name = null;
  duration = null;
  paced = true;

  constructor(context, media) {
    this.context = context;
    this.media = media;
    this.sampleRate = context.sampleRate;
    this.channels = 1;
  }

  start({ onAudio, onEnd }) {
    this.capture = new AudioWorkletNode(this.context, "capture", { channelCount: 1, channelCountMode: "explicit" });
    this.capture.port.onmessage = ({ data }) => onAudio(data);
    this.input = this.context.createMediaStreamSource(this.media);
    this.input.connect(this.capture).connect(this.context.destination); // the worklet's output is silent
    this.media.getAudioTracks()[0].onended = () =>
      onEnd(new Fault("The microphone was disconnected.", "Your text is kept."));
    this.context.resume();
  }

  stop() {
    if (this.capture) this.capture.port.onmessage = null;
    this.media.getTracks().forEach((track) => track.stop());
    if (this.context.state !== "closed") this.context.close();
  }
}
