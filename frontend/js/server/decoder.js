// Has the server decode a file. The server asks for ranges of its bytes, and sends back samples.

import { PageError, lost, sentence, serverError, unreachable } from "../errors.js";
import { openSocket } from "./address.js";

export class Decoder {
  #file;
  #socket;
  #handlers;
  #mayAsk = false;

  /** `handlers` has onLife(), onOpen(duration or null), onBlock(16 kHz samples) and onEnd(error or null). */
  constructor(file, { start, apiKey }, handlers) {
    this.#file = file;
    this.#handlers = handlers;
    this.#socket = openSocket("page/decode", { size: file.size, start }, apiKey);
    this.#socket.onclose = () => this.#end(unreachable());
    this.#socket.onopen = () => (this.#socket.onclose = () => this.#end(lost()));
    this.#socket.onmessage = ({ data }) => {
      handlers.onLife();
      if (typeof data === "string") return this.#handle(JSON.parse(data));
      this.#mayAsk = true;
      handlers.onBlock(new Float32Array(data));
    };
  }

  /** Does nothing while a block is on its way. */
  askForBlock() {
    if (this.#mayAsk) this.#send("more");
    this.#mayAsk = false;
  }

  close() {
    this.#socket.onopen = this.#socket.onclose = this.#socket.onmessage = this.#handlers = null;
    this.#socket.close();
  }

  #handle(message) {
    if (message.type === "read") {
      this.#file.slice(message.offset, message.offset + message.length).arrayBuffer().then(
        (bytes) => this.#send(bytes),
        () => this.#end(this.#unreadable("is a folder, or has been moved or changed since it was chosen")),
      );
    } else if (message.type === "opened") {
      this.#mayAsk = true;
      this.#handlers.onOpen(message.duration);
    } else if (message.type === "error") {
      this.#end(message.code === "bad_audio" ? this.#unreadable(message.message) : serverError(message));
    } else if (message.type === "done") {
      this.#end(null);
    }
  }

  /** The server words a cause to follow a file's name, so it needs a subject to become a sentence. */
  #unreadable(cause) {
    const whole = cause.replace(/^(?=is |has |holds |cannot )/, "it ").replace(/^(?=not |truncated|damaged)/, "it is ");
    return new PageError(`There is a problem with ${this.#file.name}.`, sentence(whole), "bad_file");
  }

  #send(message) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(message);
  }

  #end(error) {
    const handlers = this.#handlers;
    this.close();
    handlers?.onEnd(error);
  }
}
