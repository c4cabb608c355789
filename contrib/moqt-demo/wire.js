// The part of draft-ietf-moq-transport-20's wire format that the demo uses.
// Integers are Numbers, so one above 2^53 loses precision: compare it, but don't count with it.

export const Type = {
  SUBSCRIBE: 0x03,
  SUBSCRIBE_OK: 0x04,
  REQUEST_ERROR: 0x05,
  REQUEST_OK: 0x07,
  PUBLISH_DONE: 0x0b,
  TRACK_STATUS: 0x0d,
  GOAWAY: 0x10,
  PUBLISH: 0x1d,
  SETUP: 0x2f00,
};
export const RefusalCode = { TIMEOUT: 0x2, NOT_SUPPORTED: 0x3 };
export const ResetCode = { EXPIRED_AUTH_TOKEN: 0x7 };
export const DoneCode = { INTERNAL_ERROR: 0x0, TRACK_ENDED: 0x2 };

const FETCH_STREAM = 0x05;
const PRIOR_GROUP_ID_GAP = 0x3c;
const PRIOR_OBJECT_ID_GAP = 0x3e;
const EXPIRES = 0x08;
const LARGEST_OBJECT = 0x09;
/** The relay's default limit on an Object. */
const MAX_FIELD = 4 << 20;

export class WireError extends Error {}

/** Joins byte arrays, and Numbers as variable-length integers (§1.4.1). */
export function pack(...fields) {
  const parts = fields.map((field) => (typeof field === "number" ? varint(field) : field));
  const out = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  let at = 0;
  for (const part of parts) {
    out.set(part, at);
    at += part.length;
  }
  return out;
}

function varint(value) {
  if (!Number.isSafeInteger(value) || value < 0) throw new WireError(`cannot send the number ${value}`);
  let length = 1;
  while (value >= 2 ** (7 * length)) length++;
  const out = new Uint8Array(length);
  for (let i = length - 1; i >= 0; i--, value = Math.floor(value / 256)) out[i] = value % 256;
  out[0] |= 0xff00 >> (length - 1);
  return out;
}

const utf8 = (text) => new TextEncoder().encode(text);
const sized = (bytes) => pack(bytes.length, bytes);

/** Reads fields from a ReadableStream. It holds one field and one chunk at most. */
export class Reader {
  #source;
  #chunk = new Uint8Array();

  constructor(stream) {
    this.#source = stream?.getReader();
  }

  static of(bytes) {
    const reader = new Reader();
    reader.#chunk = bytes;
    return reader;
  }

  async atEnd() {
    while (this.#chunk.length === 0) {
      const next = await this.#source?.read();
      if (!next || next.done) return true;
      this.#chunk = next.value;
    }
    return false;
  }

  async bytes(length) {
    if (length > MAX_FIELD) throw new WireError(`a field of ${length} bytes is too long`);
    const out = new Uint8Array(length);
    for (let at = 0; at < length; ) {
      if (await this.atEnd()) throw new WireError("the data ends inside a field");
      const part = this.#chunk.subarray(0, length - at);
      out.set(part, at);
      at += part.length;
      this.#chunk = this.#chunk.subarray(part.length);
    }
    return out;
  }

  async byte() {
    return (await this.bytes(1))[0];
  }

  async number() {
    const first = await this.byte();
    const more = Math.clz32(~(first << 24));
    return (await this.bytes(more)).reduce((value, byte) => value * 256 + byte, first & (0x7f >> more));
  }

  async sized() {
    return this.bytes(await this.number());
  }

  /** What a reader made by `of` has left. */
  rest() {
    return this.#chunk;
  }
}

// Control messages (§10)

function message(type, ...fields) {
  const body = pack(...fields);
  if (body.length > 0xffff) throw new WireError("the track's name and the token are too long");
  return pack(type, Uint8Array.of(body.length >> 8, body.length), body);
}

/** Message Parameters (§10.2), each as [type, value]. */
export const parameter = {
  // Alias Type USE_VALUE, and Token Type 0, whose meaning the two ends agree on.
  token: (token) => [0x03, sized(pack(3, 0, utf8(token)))],
  rendezvous: (milliseconds) => [0x04, milliseconds],
  startAtNextObject: () => [0x21, sized(pack(0, 0))],
  fillCurrentGroup: () => [0x23, sized(parameters([[0x21, sized(pack(1))]]))],
  // An Object ID filter: in set 0, the range from 0 to 0.
  onlyFirstObjects: () => [0x26, sized(pack(0, 0, 0))],
};

function parameters(list) {
  const sorted = list.toSorted(([a], [b]) => a - b);
  return pack(sorted.length, ...sorted.flatMap(([type, value], i) => [type - (sorted[i - 1]?.[0] ?? 0), value]));
}

export const setup = () => message(Type.SETUP);
export const publishDone = (code, streams) => message(Type.PUBLISH_DONE, code, streams, 0);
export const requestError = (code, reason) => message(Type.REQUEST_ERROR, code, 0, sized(utf8(reason)));

/** A SUBSCRIBE, TRACK_STATUS or PUBLISH. A session publishes one track, whose alias is 0. */
export function request(type, id, { namespace, name }, list) {
  const names = [...namespace, name].map((field) => sized(utf8(field)));
  const alias = type === Type.PUBLISH ? [0] : [];
  return message(type, id, namespace.length, ...names, ...alias, parameters(list));
}

/** The next message, or null after a FIN. `type` is given if the caller has read it. */
export async function readMessage(reader, type) {
  if (type === undefined && (await reader.atEnd())) return null;
  type ??= await reader.number();
  const [high, low] = await reader.bytes(2);
  const body = Reader.of(await reader.bytes(high * 256 + low));
  if (type === Type.REQUEST_OK) return { type, largestGroup: await readLargestGroup(body) };
  if (type !== Type.REQUEST_ERROR && type !== Type.PUBLISH_DONE) return { type };
  const code = await body.number();
  await body.number(); // The Retry Interval, or the Stream Count.
  return { type, code, reason: new TextDecoder().decode(await body.sized()) };
}

async function readLargestGroup(body) {
  for (let count = await body.number(), type = 0; count > 0; count--) {
    type += await body.number();
    if (type === LARGEST_OBJECT) return body.number();
    if (type !== EXPIRES) break;
    await body.number();
  }
  return undefined;
}

// Objects (§11.4)

/** The header of a stream with a whole Group: Subgroup 0, PROPERTIES, END_OF_GROUP, FIRST_OBJECT. */
export const groupHeader = (group) => pack(0x79, 0, group);

/** An Object on such a stream. Every ID that it skips is announced as a gap. */
export function object({ groupGap = 0, objectGap = 0, payload }) {
  const properties = [];
  if (groupGap) properties.push(PRIOR_GROUP_ID_GAP, groupGap);
  if (objectGap) properties.push(PRIOR_OBJECT_ID_GAP - (groupGap ? PRIOR_GROUP_ID_GAP : 0), objectGap);
  return pack(objectGap, sized(pack(...properties)), sized(payload));
}

/** The Objects on a stream of this type, as {group, id, objectGap, payload, cached}. */
export async function* readObjects(reader, type) {
  if (type === FETCH_STREAM) yield* readFetch(reader);
  else if (type < 0x80 && type & 0x10) yield* readSubgroup(reader, type);
  else while (!(await reader.atEnd())) await reader.bytes(reader.rest().length); // Padding.
}

async function* readSubgroup(reader, type) {
  await reader.number(); // The Track Alias: a session has one subscription.
  const group = await reader.number();
  if (type & 0x04) await reader.number(); // The Subgroup ID.
  if (!(type & 0x20)) await reader.byte(); // The priority.
  for (let id = -1; !(await reader.atEnd()); ) {
    id += 1 + (await reader.number());
    const objectGap = type & 0x01 ? await readObjectGap(reader) : 0;
    const payload = await reader.sized();
    if (payload.length > 0) yield { group, id, objectGap, payload, cached: false };
    else await reader.number(); // The Object Status.
  }
}

async function* readFetch(reader) {
  await reader.number(); // The Request ID.
  let [group, id] = [-1, -1];
  while (!(await reader.atEnd())) {
    const flags = await reader.number();
    if (flags >= 0x80) {
      [group, id] = [await reader.number(), await reader.number()]; // An End of Range.
      continue;
    }
    const newGroup = flags & 0x08;
    if (newGroup) group += 1 + (await reader.number());
    if ((flags & 0x43) === 0x03) await reader.number(); // The Subgroup ID.
    if (flags & 0x04) id = (newGroup ? 0 : id) + (await reader.number());
    else id += 1;
    if (flags & 0x10) await reader.byte(); // The priority.
    const objectGap = flags & 0x20 ? await readObjectGap(reader) : 0;
    const payload = await reader.sized();
    if (payload.length > 0) yield { group, id, objectGap, payload, cached: true };
  }
}

async function readObjectGap(reader) {
  const properties = Reader.of(await reader.sized());
  for (let type = 0; !(await properties.atEnd()); ) {
    type += await properties.number();
    const value = type % 2 ? await properties.sized() : await properties.number();
    if (type === PRIOR_OBJECT_ID_GAP) return value;
  }
  return 0;
}
