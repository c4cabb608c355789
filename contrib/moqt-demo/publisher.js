// Encodes a source and publishes it, taking the track over from whoever had it.
//
// Two encoders never make the same bytes, and two different Objects with one Location would end
// the track. So each publisher has a run of Group IDs to itself, above those of the one before.

import { GroupSender } from "./groups.js";
import * as media from "./media.js";
import { Refusal, Session, ending } from "./session.js";
import { DoneCode, ResetCode, Type, parameter, publishDone } from "./wire.js";

/** A successor starts at least this many Groups above the largest. */
const RUN = 1_000_000;
const SKIPPED_FRAMES = 10;
const MAX_ENCODER_QUEUE = 2;
const GOODBYE_MILLISECONDS = 2000;

export class Publisher {
  counts = { sent: 0, skipped: 0, repeated: 0 };
  #context;
  #tell;
  #sender;
  #skipWanted = false;
  #repeatWanted = false;
  /** Why publishing is to end, once it is: a sentence, or an Error. */
  #outcome;

  /** Draws on `canvas`, and calls `tell` with news. */
  constructor(canvas, tell) {
    this.#context = canvas.getContext("2d", { alpha: false });
    this.#tell = tell;
  }

  /** Leaves out some frames, which the next Object announces as a gap. */
  skip() {
    this.#skipWanted = true;
  }

  /** Sends a Group twice, for the ledger to remove. */
  repeat() {
    this.#repeatWanted = true;
  }

  /** Publishes until `stop` or a takeover, and returns a sentence that says which. */
  async run({ relay, token, track, openSource }, stop) {
    await media.requireCodec("VideoEncoder", media.ENCODER);
    const source = await openSource();
    // The session outlives `stop` for a moment, to say that the track has ended.
    const hangUp = new AbortController();
    stop.addEventListener("abort", () => {
      this.#outcome ??= "Stopped.";
      setTimeout(() => hangUp.abort(), GOODBYE_MILLISECONDS);
    });
    try {
      stop.throwIfAborted();
      const session = await Session.connect(relay, token, hangUp.signal);
      return await session.explained(this.#publish(session, track, source));
    } finally {
      hangUp.abort();
      source.close();
    }
  }

  async #publish(session, track, source) {
    const publication = await session.request(Type.PUBLISH, track);
    const ended = ending(publication).then(
      (message) => this.#end(new Error(`The relay ended the publication: ${message?.reason ?? "no reason given"}.`)),
      (error) => this.#end(error.source === "stream" ? cancelled(error) : error),
    );
    this.#tell(await this.#join(session, track));
    await this.#encode(source);
    if (this.#outcome instanceof Error) throw this.#outcome;
    this.#sender.finish();
    await publication.writer.write(publishDone(DoneCode.TRACK_ENDED, this.#sender.streamsOpened));
    await publication.writer.close();
    await ended;
    return this.#outcome;
  }

  #end(outcome) {
    this.#outcome ??= outcome;
  }

  /** Chooses the first Group, and listens for a successor. Returns a sentence for the user. */
  async #join(session, track) {
    const status = await session.request(Type.TRACK_STATUS, track).catch(unlessRefused);
    status?.writer.close().catch(() => {});
    const largest = status?.answer.largestGroup;
    // The clock orders publishers that may not ask, and chance parts two that start together.
    const first = Math.max(Date.now() * 1000, (largest ?? 0) + RUN) + Math.floor(Math.random() * RUN);
    if (!Number.isSafeInteger(first + RUN)) throw new Error("This track's Group IDs are too large to continue.");
    // The old publisher may be starting one more Group. The gap makes the ledger drop any after that.
    this.#sender = new GroupSender(session, first, largest === undefined ? 0 : first - largest - 2);
    if (!status) return "Publishing. This token cannot subscribe, so a takeover will go unnoticed here.";

    session.onObject = ({ group }) => group > this.#sender.group && this.#end("Another publisher took over.");
    await session.request(Type.SUBSCRIBE, track, [parameter.onlyFirstObjects()]);
    return largest === undefined ? "Publishing." : "Publishing. Took over from another publisher.";
  }

  async #encode(source) {
    const encoder = new VideoEncoder({
      output: (chunk) => {
        this.#sender.send(chunk);
        this.counts.sent++;
      },
      error: (error) => this.#end(new Error(`The encoder failed: ${error.message}`)),
    });
    encoder.configure(media.ENCODER);
    let [first, next, encoded] = [null, 0, 0];
    try {
      for await (const number of ticks()) {
        if (this.#outcome) return;
        if (number < next || this.#sender.congested || encoder.encodeQueueSize > MAX_ENCODER_QUEUE) continue;
        source.draw(this.#context, number);
        const frame = new VideoFrame(this.#context.canvas, { timestamp: number * media.FRAME_TIME });
        encoder.encode(frame, { keyFrame: encoded % media.GROUP_FRAMES === 0 });
        frame.close();
        encoded++;
        first ??= number;
        this.counts.skipped = number - first + 1 - encoded;
        next = number + 1;
        // Frames left out just before a key frame would be no gap, only a shorter Group.
        if (this.#skipWanted && encoded % media.GROUP_FRAMES !== 0) {
          this.#skipWanted = false;
          next += SKIPPED_FRAMES;
        }
        if (this.#repeatWanted && this.#sender.repeat()) {
          this.#repeatWanted = false;
          this.counts.repeated++;
        }
      }
    } finally {
      if (encoder.state !== "closed") encoder.close();
    }
  }
}

/** The current frame's number, a few times in each frame. */
async function* ticks() {
  const worker = new Worker(new URL("ticker.js", import.meta.url));
  try {
    for (;;) {
      await new Promise((resolve, reject) => {
        worker.onmessage = resolve;
        worker.onerror = () => reject(new Error("Cannot load ticker.js."));
        worker.postMessage(media.FRAME_TIME / 1000 / 3);
      });
      yield media.currentFrame();
    }
  } finally {
    worker.terminate();
  }
}

function cancelled({ streamErrorCode: code }) {
  const why = code === ResetCode.EXPIRED_AUTH_TOKEN ? "the token has expired" : `code ${code}`;
  return new Error(`The relay ended the publication: ${why}.`);
}

function unlessRefused(error) {
  if (!(error instanceof Refusal)) throw error;
}
