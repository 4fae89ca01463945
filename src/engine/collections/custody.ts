import type { Shard } from '../shard.js';

const enum Field {
  /** The first of the nodes that wait to be freed. */
  Garbage,
  Holds,
  /** When readers may take holds again, in whole milliseconds on the engine's clock, wrapped to 32 bits. */
  WantedUntil,
  Roots,
  Slots = 13,
  Count = Roots + Slots,
}

/** In the low bits of a held root: its collection is gone, and the last reader frees it. */
const ORPHANED = 1;
/** Longer than a writer waits between tries, so that a stream of readers cannot starve it. */
const WRITERS_TURN_MS = 5;

/**
 * For each shard, the trees that are in use outside any item: those waiting to be freed, and those held still while a
 * reader goes through them in slices. Each method needs the shard's lock.
 */
export class Custody {
  readonly #words: Int32Array;

  static allocate(shards: number): SharedArrayBuffer {
    return new SharedArrayBuffer(shards * Field.Count * Int32Array.BYTES_PER_ELEMENT);
  }

  constructor(buffer: SharedArrayBuffer) {
    this.#words = new Int32Array(buffer);
  }

  firstGarbage(shard: Shard): number {
    return this.#words[shard.number * Field.Count + Field.Garbage];
  }

  setFirstGarbage(shard: Shard, node: number): void {
    this.#words[shard.number * Field.Count + Field.Garbage] = node;
  }

  hasHolds(shard: Shard): boolean {
    return this.#words[shard.number * Field.Count + Field.Holds] !== 0;
  }

  isHeld(shard: Shard, root: number): boolean {
    return root !== 0 && this.hasHolds(shard) && this.#rootsOf(shard).some((held) => (held & ~ORPHANED) === root);
  }

  /** The number of the new hold, or -1 if the reader must try later. */
  hold(shard: Shard, root: number, now: number): number {
    const state = shard.number * Field.Count;
    const wantedFor = (this.#words[state + Field.WantedUntil] - (now | 0)) | 0;
    const slot = this.#rootsOf(shard).indexOf(0);
    if (slot < 0 || (wantedFor > 0 && wantedFor <= 2 * WRITERS_TURN_MS)) return -1;
    this.#rootsOf(shard)[slot] = root;
    this.#words[state + Field.Holds]++;
    return slot;
  }

  /** A writer has found its collection held. */
  want(shard: Shard, now: number): void {
    this.#words[shard.number * Field.Count + Field.WantedUntil] = (now | 0) + WRITERS_TURN_MS;
  }

  rootOf(shard: Shard, slot: number): number {
    return this.#rootsOf(shard)[slot] & ~ORPHANED;
  }

  /** Returns the root if it is now the caller's to free, or else 0. */
  release(shard: Shard, slot: number): number {
    const roots = this.#rootsOf(shard);
    const held = roots[slot];
    roots[slot] = 0;
    this.#words[shard.number * Field.Count + Field.Holds]--;
    return (held & ORPHANED) !== 0 && !roots.includes(held) ? held & ~ORPHANED : 0;
  }

  orphan(shard: Shard, root: number): void {
    this.repoint(shard, root, root | ORPHANED);
  }

  repoint(shard: Shard, from: number, to: number): void {
    if (!this.hasHolds(shard)) return;
    const roots = this.#rootsOf(shard);
    for (const [slot, held] of roots.entries()) {
      if ((held & ~ORPHANED) === from) roots[slot] = to | (held & ORPHANED);
    }
  }

  #rootsOf(shard: Shard): Int32Array {
    return this.#words.subarray(shard.number * Field.Count + Field.Roots, (shard.number + 1) * Field.Count);
  }
}
