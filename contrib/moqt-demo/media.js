// What publisher and viewer agree on. An Object is a frame's number and then its VP8 data.
// A Group starts with a key frame.

import { Reader, pack } from "./wire.js";

export const [WIDTH, HEIGHT] = [640, 360];
export const FRAME_RATE = 25;
export const GROUP_FRAMES = 25;
/** WebCodecs counts in microseconds. */
export const FRAME_TIME = 1e6 / FRAME_RATE;

export const DECODER = { codec: "vp8", optimizeForLatency: true };
export const ENCODER = {
  codec: "vp8",
  width: WIDTH,
  height: HEIGHT,
  framerate: FRAME_RATE,
  bitrate: 1_000_000,
  latencyMode: "realtime",
};

/** Frames are numbered by the clock, so that a second publisher's numbers follow on from the first's. */
export const currentFrame = () => Math.floor(((performance.timeOrigin + performance.now()) * 1000) / FRAME_TIME);

/** The number of a VideoFrame or an EncodedVideoChunk. */
export const frameNumber = ({ timestamp }) => Math.round(timestamp / FRAME_TIME);

export function toPayload(chunk) {
  const data = new Uint8Array(chunk.byteLength);
  chunk.copyTo(data);
  return pack(frameNumber(chunk), data);
}

export async function toChunk({ id, payload }) {
  const reader = Reader.of(payload);
  const timestamp = (await reader.number()) * FRAME_TIME;
  return new EncodedVideoChunk({ type: id === 0 ? "key" : "delta", timestamp, data: reader.rest() });
}

/** Throws unless the browser has this WebCodecs class, and that takes `config`. */
export async function requireCodec(name, config) {
  if (!globalThis[name]) throw new Error(`This browser has no WebCodecs ${name}.`);
  const { supported } = await globalThis[name].isConfigSupported(config);
  if (!supported) throw new Error(`This browser's ${name} has no VP8 codec.`);
}
