import { Region } from '../core/region.js';

/** One reply's bytes, which are never overwritten. */
export class Slice {
  readonly region: Region;
  readonly start: number;
  readonly end: number;

  constructor(region: Region, start: number, end: number) {
    this.region = region;
    this.start = start;
    this.end = end;
  }

  /** One byte a character. */
  static of(text: string): Slice {
    return new Slice(new Region(Buffer.from(text, 'latin1')), 0, text.length);
  }

  startsWith(text: string): boolean {
    for (let at = 0; at < text.length; at++) {
      if (this.region.bytes[this.start + at] !== text.charCodeAt(at)) return false;
    }
    return true;
  }

  /** Without its line ending. */
  firstLine(): string {
    const { bytes } = this.region;
    return bytes.toString('latin1', this.start, bytes.indexOf('\n', this.start) - 1);
  }
}

export const NOTHING = Slice.of('');

export interface Waiter {
  /** One of the `Replies` that it waits for is ready. */
  arrived(): void;
}

/** Replies that become ready together: slot `i` is from `bounds[2i]` to `bounds[2i + 1]` within `whole`. */
export class Replies {
  whole: Slice = NOTHING;
  bounds: number[] = [];
  isReady = false;
  /** Most have only this one, and a push would grow an array for it. */
  #lastWaiter: Waiter | undefined = undefined;
  readonly #earlierWaiters: Waiter[] = [];

  /** A reply that is always the same, in slot 0. */
  static of(text: string): Replies {
    const replies = new Replies();
    replies.answer(Slice.of(text));
    return replies;
  }

  /** False if there is nothing to wait for, or the waiter was also the last to ask. */
  enlist(waiter: Waiter): boolean {
    if (this.isReady || this.#lastWaiter === waiter) return false;
    if (this.#lastWaiter !== undefined) this.#earlierWaiters.push(this.#lastWaiter);
    this.#lastWaiter = waiter;
    return true;
  }

  /** Gives a single reply, in slot 0. */
  answer(reply: Slice): void {
    this.bounds = [0, reply.end - reply.start];
    this.complete(reply);
  }

  complete(whole: Slice): void {
    this.whole = whole;
    this.isReady = true;
    for (const waiter of this.#earlierWaiters) waiter.arrived();
    this.#lastWaiter?.arrived();
  }
}
