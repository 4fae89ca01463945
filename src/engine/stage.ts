import type { Engine } from './engine.js';
import { Key } from './key.js';
import type { Shard } from './shard.js';

const enum Prefetch {
  WordsPerLine = 16,
}

/**
 * The keys of a batch. A lookup misses the processor's cache twice, on the bucket and on the item, and one at a time
 * those waits add up. `prefetch` makes them in tight loops, where they overlap. It takes no lock.
 */
export class Stage {
  readonly keys: readonly Key[];
  readonly #engine: Engine;
  readonly #shards: Shard[];
  readonly #places: Int32Array;
  /** Takes the sum of all that is loaded, so that the compiler keeps the loads. */
  readonly #sink = new Int32Array(1);

  constructor(engine: Engine, capacity: number) {
    this.#engine = engine;
    this.keys = Array.from({ length: capacity }, () => new Key());
    this.#shards = this.keys.map(() => engine.shards[0]);
    this.#places = new Int32Array(capacity);
  }

  prefetch(count: number): void {
    if (count < 2) return;
    const { keys } = this;
    const shards = this.#shards;
    const places = this.#places;
    let sum = 0;
    for (let index = 0; index < count; index++) {
      const shard = this.#engine.shardOf(keys[index]);
      shards[index] = shard;
      places[index] = shard.bucketOf(keys[index]);
    }
    for (let index = 0; index < count; index++) sum ^= shards[index].arena.words[places[index]];
    for (let index = 0; index < count; index++) {
      places[index] = shards[index].guess(keys[index], places[index]) >> 2;
    }
    for (let index = 0; index < count; index++) {
      const { words } = shards[index].arena;
      const item = places[index];
      sum ^= words[item] ^ words[item + Prefetch.WordsPerLine] ^ words[item + 2 * Prefetch.WordsPerLine];
      sum ^= words[item + 3 * Prefetch.WordsPerLine];
    }
    this.#sink[0] = sum;
  }
}
