// A session with the relay over WebTransport: SETUP, requests and incoming streams.

import * as wire from "./wire.js";

const PROTOCOL = "moqt-20";

/** A REQUEST_ERROR from the relay. */
export class Refusal extends Error {
  constructor({ code, reason }) {
    super(`The relay refused: ${reason || "no reason given"} (code ${code}).`);
    this.code = code;
  }
}

export class Session {
  /** Called with each Object that arrives. */
  onObject = async () => {};
  #transport;
  #token;
  #nextRequestId = 0;
  /** Aborted, with the reason, when the session ends. */
  #life = new AbortController();

  /** Connects to `relay.url`, pinning `relay.hash` if there is one. `stop` closes the session. */
  static async connect(relay, token, stop) {
    stop.throwIfAborted();
    const session = new Session(relay, token);
    stop.addEventListener("abort", () => session.close(stop.reason), { signal: session.#life.signal });
    try {
      await session.#transport.ready;
    } catch (error) {
      throw new Error(`Cannot reach the relay at ${relay.url}: ${error.message}`);
    }
    await session.explained(session.#setUp());
    return session;
  }

  constructor({ url, hash }, token) {
    const options = { protocols: [PROTOCOL] };
    if (hash) {
      const value = Uint8Array.from(hash.match(/../g), (pair) => parseInt(pair, 16));
      options.serverCertificateHashes = [{ algorithm: "sha-256", value }];
    }
    this.#token = token;
    this.#transport = new WebTransport(url, options);
    this.#transport.closed.then(
      ({ closeCode, reason }) =>
        this.close(new Error(`The relay closed the session: ${reason || "no reason given"} (code ${closeCode}).`)),
      () => this.close(new Error("The connection to the relay was lost.")),
    );
  }

  close(reason) {
    if (this.#life.signal.aborted) return;
    this.#life.abort(reason);
    this.#transport.close();
  }

  /** Awaits `work`. If that fails because the session has ended, throws why it did. */
  async explained(work) {
    try {
      return await work;
    } catch (error) {
      if (error.source === "session") await this.#transport.closed.catch(() => {});
      this.#life.signal.throwIfAborted();
      throw error;
    }
  }

  /** Sends a request, and returns {answer, reader, writer} once it is accepted. */
  async request(type, track, parameters = []) {
    if (this.#token) parameters = [...parameters, wire.parameter.token(this.#token)];
    const message = wire.request(type, this.#nextRequestId, track, parameters);
    this.#nextRequestId += 2;
    const stream = await this.#transport.createBidirectionalStream();
    const [reader, writer] = [new wire.Reader(stream.readable), stream.writable.getWriter()];
    // If the write fails, the read says why.
    writer.write(message).catch(() => {});
    const answer = await wire.readMessage(reader);
    if (answer?.type === wire.Type.REQUEST_OK || answer?.type === wire.Type.SUBSCRIBE_OK) {
      return { answer, reader, writer };
    }
    writer.close().catch(() => {});
    throw answer?.type === wire.Type.REQUEST_ERROR ? new Refusal(answer) : new Error("The relay gave no answer.");
  }

  async openStream() {
    return (await this.#transport.createUnidirectionalStream({ waitUntilAvailable: true })).getWriter();
  }

  async #setUp() {
    // A browser that cannot negotiate has no `protocol`.
    if ((this.#transport.protocol ?? PROTOCOL) !== PROTOCOL) {
      this.close(new Error(`The relay does not speak ${PROTOCOL}.`));
    }
    this.#serve(this.#transport.incomingUnidirectionalStreams, (stream) => this.#read(stream));
    this.#serve(this.#transport.incomingBidirectionalStreams, refuse);
    // Kept, because the control stream must stay open as long as the session.
    this.control = await this.openStream();
    await this.control.write(wire.setup());
  }

  async #serve(streams, handle) {
    // A reset stream only loses its Objects, and `closed` reports a lost session.
    const failed = (error) => error instanceof WebTransportError || this.close(error);
    const incoming = streams.getReader();
    try {
      for (let next; !(next = await incoming.read()).done; ) handle(next.value).catch(failed);
    } catch (error) {
      failed(error);
    }
  }

  async #read(stream) {
    const reader = new wire.Reader(stream);
    if (await reader.atEnd()) return;
    const type = await reader.number();
    if (type !== wire.Type.SETUP) {
      for await (const object of wire.readObjects(reader, type)) await this.onObject(object);
      return;
    }
    await wire.readMessage(reader, type);
    if ((await wire.readMessage(reader))?.type === wire.Type.GOAWAY) {
      this.close(new Error("The relay is shutting down."));
    }
  }
}

/** The relay may ask a publisher for Objects that it has not cached. */
async function refuse({ readable, writable }) {
  await wire.readMessage(new wire.Reader(readable));
  const writer = writable.getWriter();
  await writer.write(wire.requestError(wire.RefusalCode.NOT_SUPPORTED, "no frames are kept"));
  await writer.close();
}

/** Reads a request's stream to its PUBLISH_DONE or REQUEST_ERROR. Returns null after a FIN. */
export async function ending({ reader }) {
  for (;;) {
    const message = await wire.readMessage(reader);
    if (!message || message.code !== undefined) return message;
  }
}
