// A websocket that reconnects whenever it closes, so that captions outlast a server's restart.

const RETRY_MS = 1000;

export class ReconnectingSocket {
  #socket = null;
  #timer = null;

  /** `open()` gives a new websocket. `onMessage` gets each JSON message, and `onDrop` is told of each close. */
  constructor(open, { onMessage, onDrop = () => {} }) {
    const connect = () => {
      this.#socket = open();
      this.#socket.onmessage = ({ data }) => onMessage(JSON.parse(data));
      this.#socket.onclose = () => {
        this.#timer = setTimeout(connect, RETRY_MS);
        onDrop();
      };
    };
    connect();
  }

  send(text) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(text);
  }

  close() {
    clearTimeout(this.#timer);
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
  }
}
