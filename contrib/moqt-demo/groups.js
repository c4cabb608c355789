// Sends encoded frames as Objects, with a stream for each Group.

import { frameNumber, toPayload } from "./media.js";
import * as wire from "./wire.js";

/** With more than this waiting to be sent, frames are skipped. */
const MAX_BACKLOG = 1 << 20;

export class GroupSender {
  /** The ID of the Group being sent. */
  group;
  streamsOpened = 0;
  #session;
  #groupGap;
  #backlog = 0;
  #lastFrame;
  /** The Group being sent, and the one before: each {stream, parts}. */
  #current;
  #previous;

  /** The first Group is `firstGroup`, and announces that the `groupGap` IDs before it don't exist. */
  constructor(session, firstGroup, groupGap) {
    this.#session = session;
    this.group = firstGroup - 1;
    this.#groupGap = groupGap;
  }

  get congested() {
    return this.#backlog > MAX_BACKLOG;
  }

  send(chunk) {
    const [number, payload] = [frameNumber(chunk), toPayload(chunk)];
    if (chunk.type === "key") {
      this.finish();
      this.#previous = this.#current;
      this.#current = { stream: this.#open(), parts: [] };
      this.#add(wire.groupHeader(++this.group));
      this.#add(wire.object({ groupGap: this.#groupGap, payload }));
      this.#groupGap = 0;
    } else {
      this.#add(wire.object({ objectGap: number - this.#lastFrame - 1, payload }));
    }
    this.#lastFrame = number;
  }

  /** Sends the last whole Group again, as a second path from this publisher would. */
  repeat() {
    if (!this.#previous || this.congested) return false;
    const stream = this.#open();
    this.#write(stream, wire.pack(...this.#previous.parts));
    close(stream);
    return true;
  }

  /** Ends the Group being sent. */
  finish() {
    if (this.#current) close(this.#current.stream);
  }

  #open() {
    this.streamsOpened++;
    return this.#session.openStream();
  }

  #add(bytes) {
    this.#current.parts.push(bytes);
    this.#write(this.#current.stream, bytes);
  }

  #write(stream, bytes) {
    this.#backlog += bytes.length;
    // A stream that the relay stops loses only its Group, and the session reports its own end.
    stream
      .then((writer) => writer.write(bytes))
      .catch(() => {})
      .finally(() => (this.#backlog -= bytes.length));
  }
}

const close = (stream) => stream.then((writer) => writer.close()).catch(() => {});
