// Subscribes to a track, decodes it and draws it.

import * as media from "./media.js";
import { Order } from "./order.js";
import { Refusal, Session, ending } from "./session.js";
import { DoneCode, RefusalCode, Type, parameter } from "./wire.js";

const RENDEZVOUS_MILLISECONDS = 300_000;
/** With more frames than this waiting for the decoder, the rest of the Group is left out. */
const MAX_DECODER_QUEUE = 2 * media.GROUP_FRAMES;
/** A frame that is further behind than this comes from a publisher with another clock. */
const MAX_OVERLAP = 5 * media.FRAME_RATE;
const REMEMBERED_LOCATIONS = 1024;

export class Viewer {
  counts = { shown: 0, cached: 0, gaps: 0, twice: 0 };
  #context;
  #tell;
  #seen = new Set();
  #lastShown = -Infinity;

  /** Draws on `canvas`, and calls `tell` with news. */
  constructor(canvas, tell) {
    this.#context = canvas.getContext("2d", { alpha: false });
    this.#tell = tell;
  }

  /** Plays until `stop`. When the track ends, it waits for the next publisher. */
  async run({ relay, token, track }, stop) {
    await media.requireCodec("VideoDecoder", media.DECODER);
    for (let news = ""; ; ) {
      const session = await Session.connect(relay, token, stop);
      this.#tell(`${news}Waiting for a publisher.`);
      const decoder = new VideoDecoder({
        output: (frame) => this.#show(frame),
        error: (error) => session.close(undecodable(error)),
      });
      try {
        news = await session.explained(this.#play(session, track, decoder));
      } catch (error) {
        if (!(error instanceof Refusal && error.code === RefusalCode.TIMEOUT)) throw error;
      } finally {
        session.close();
        if (decoder.state !== "closed") decoder.close();
      }
    }
  }

  /** Plays until the track ends, and returns a sentence that says how it did. */
  async #play(session, track, decoder) {
    decoder.configure(media.DECODER);
    const order = new Order();
    let overrun = false;
    const take = async (object) => {
      this.#count(object);
      const chunk = await media.toChunk(object);
      for (const ready of order.add({ ...object, chunk })) {
        overrun = decoder.decodeQueueSize > MAX_DECODER_QUEUE || (overrun && ready.id !== 0);
        if (!overrun) decoder.decode(ready.chunk);
      }
    };
    session.onObject = (object) => take(object).catch((error) => session.close(undecodable(error)));
    // The fill brings the current Group from its key frame up to where the subscription starts.
    const subscription = await session.request(Type.SUBSCRIBE, track, [
      parameter.rendezvous(RENDEZVOUS_MILLISECONDS),
      parameter.startAtNextObject(),
      parameter.fillCurrentGroup(),
    ]);
    this.#tell("Playing.");
    const done = await ending(subscription);
    if (done?.code === DoneCode.TRACK_ENDED) return "The publisher stopped. ";
    if (done?.code === DoneCode.INTERNAL_ERROR) return "The publisher was lost. ";
    throw new Error(`The relay ended the subscription: ${done?.reason || "no reason given"}.`);
  }

  #count({ group, id, objectGap, cached }) {
    const location = `${group}/${id}`;
    if (this.#seen.has(location)) this.counts.twice++;
    if (cached) this.counts.cached++;
    if (objectGap) this.counts.gaps++;
    this.#seen.add(location);
    if (this.#seen.size > REMEMBERED_LOCATIONS) this.#seen.delete(this.#seen.values().next().value);
  }

  #show(frame) {
    // At a takeover both publishers film the same moments, and each moment is shown once.
    const behind = this.#lastShown - media.frameNumber(frame);
    if (behind < 0 || behind > MAX_OVERLAP) {
      this.#context.drawImage(frame, 0, 0, media.WIDTH, media.HEIGHT);
      this.#lastShown = media.frameNumber(frame);
      this.counts.shown++;
    }
    frame.close();
  }
}

const undecodable = (error) => new Error(`This track is not the demo's VP8 video. ${error.message}`);
