// Puts Objects in the order that a decoder needs. They arrive on several streams: a late viewer's
// first Group comes partly from the cache and partly live, and two publishers overlap at a takeover.

const MAX_WAITING = 128;
const MAX_WAITING_BYTES = 8 << 20;

export class Order {
  /** The last Object handed on. */
  #last = { group: -1, id: 0 };
  #waiting = [];

  /** Takes an Object, and returns those that can now be decoded. */
  add(object) {
    this.#waiting.push(object);
    const ready = [];
    for (let next; (next = this.#waiting.find((waiting) => this.#follows(waiting))); ) {
      ready.push(next);
      this.#last = next;
    }
    const { group, id } = this.#last;
    this.#waiting = this.#waiting.filter((o) => o.group > group || (o.group === group && o.id > id));
    while (this.#overfull()) this.#waiting.shift();
    return ready;
  }

  /** The picture is live, so a later key frame doesn't wait for the rest of the Group before it. */
  #follows({ group, id, objectGap }) {
    if (group !== this.#last.group) return group > this.#last.group && id === 0;
    return id - objectGap - 1 === this.#last.id;
  }

  #overfull() {
    const bytes = this.#waiting.reduce((sum, { payload }) => sum + payload.length, 0);
    return this.#waiting.length > MAX_WAITING || bytes > MAX_WAITING_BYTES;
  }
}
