import { MemleaseError } from '../core/errors.js';
import { copyBytes, Region } from '../core/region.js';
import type { Engine } from '../engine/engine.js';
import { type Item, Mark } from '../engine/item.js';
import type { ItemReader } from '../engine/shard.js';
import { Stage } from '../engine/stage.js';
import { keepBytes } from '../protocol/calls/values.js';
import { ABSENT, LEASED, MAX_KEY_LENGTH, type Records } from './store.js';

const STAGED_KEYS = 64;
const SCRATCH_BYTES = 128 * 1024;

/** Returns the key's length. For keys this short, a loop beats a call to `Buffer.write`. */
export function writeKey(key: string, { bytes }: Region, at: number): number {
  const { length } = key;
  if (length > MAX_KEY_LENGTH) throw new MemleaseError('INVALID_KEY', `a key has over ${MAX_KEY_LENGTH} characters`);
  for (let index = 0; index < length; index++) bytes[at + index] = key.charCodeAt(index);
  return length;
}

/** Copies the records of a batch of keys out of the engine, into one buffer. */
export class BatchReader implements ItemReader {
  readonly #engine: Engine;
  readonly #stage: Stage;
  readonly #keyBytes = Region.allocate(STAGED_KEYS * MAX_KEY_LENGTH);
  readonly #scratch = Region.allocate(SCRATCH_BYTES);
  #target = this.#scratch;
  #length = 0;
  /** The length of the record just taken, which counts only once the read is known to be whole, or `LEASED`. */
  #taken = 0;

  constructor(engine: Engine) {
    this.#engine = engine;
    this.#stage = new Stage(engine, STAGED_KEYS);
  }

  read(keys: readonly string[]): Records {
    const starts: number[] = new Array(keys.length);
    const ends: number[] = new Array(keys.length);
    this.#length = 0;
    for (let first = 0; first < keys.length; first += STAGED_KEYS) {
      const count = this.#stageKeys(keys, first);
      for (let index = 0; index < count; index++) {
        const key = this.#stage.keys[index];
        const length = this.#engine.shardOf(key).read(key, this) ? this.#taken : ABSENT;
        starts[first + index] = length < 0 ? length : this.#length;
        this.#length += Math.max(length, 0);
        ends[first + index] = this.#length;
      }
    }
    return { bytes: this.#handOver(), starts, ends };
  }

  take(item: Item): void {
    const length = item.valueLength;
    this.#taken = item.has(Mark.Placeholder) ? LEASED : length;
    if (this.#length + length > this.#target.bytes.length) this.#grow(length);
    item.copyValue(this.#target, this.#length, length);
  }

  discard(): void {
    this.#taken = 0;
  }

  #stageKeys(keys: readonly string[], first: number): number {
    const count = Math.min(STAGED_KEYS, keys.length - first);
    for (let index = 0, at = 0; index < count; index++) {
      const length = writeKey(keys[first + index], this.#keyBytes, at);
      this.#engine.aim(this.#stage.keys[index], this.#keyBytes, at, length);
      at += length;
    }
    this.#stage.prefetch(count);
    return count;
  }

  #grow(needed: number): void {
    const larger = Region.allocate(this.#length * 2 + needed);
    copyBytes(this.#target, 0, larger, 0, this.#length);
    this.#target = larger;
  }

  #handOver(): Buffer {
    const target = this.#target;
    this.#target = this.#scratch;
    return target === this.#scratch ? keepBytes(target.bytes, 0, this.#length) : target.bytes.subarray(0, this.#length);
  }
}
