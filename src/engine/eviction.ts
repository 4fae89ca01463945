import type { Arena } from './arena.js';
import { type HashIndex, Tier } from './hash-index.js';
import { type Item, Mark, Usage } from './item.js';
import { mix } from './key.js';

const enum Field {
  /** Before it lie the bytes in each of the three tiers. */
  Hand = 3,
  /** A moving mean of how long victims had been idle, or 0 before the first. */
  VictimIdleMs,
  Count,
}

const enum Sample {
  Candidates = 12,
  /** Where a tier is thinly spread, settle for fewer candidates after this many buckets. */
  Buckets = 4096,
}

/** Probation gives up the victim while it holds more than this share of the evictable bytes. */
const PROBATION_SHARE = 0.07;
const SHARD_BYTES_PER_GHOST = 128;
const GHOSTS_PER_BUCKET = 8;
/** The longest that reads of a hot item go unrecorded. */
const MAX_UNRECORDED_MS = 60_000;

export function tierOf(item: Item): Tier {
  if (item.has(Mark.Pinned)) return Tier.Pinned;
  return item.reads === 0 ? Tier.Probation : Tier.Main;
}

/**
 * One shard's eviction policy: S3-FIFO's three parts, with sampling in place of queues so that items carry no links.
 * New items are on probation until they are read, and a scan only ever displaces those. Keys evicted lately are
 * remembered as ghosts, and skip probation when they return. Within a tier the victim is the sampled item that has
 * been idle longest for its reads and its size.
 */
export class Eviction {
  readonly #floats: Float64Array;
  readonly #bytes: Uint8Array;
  readonly #index: HashIndex;
  readonly #state: number;
  readonly #ghosts: number;
  readonly #maxGhosts: number;
  readonly #entries: number[] = [];

  constructor(arena: Arena, index: HashIndex, shardBytes: number) {
    this.#floats = arena.floats;
    this.#bytes = arena.region.bytes;
    this.#index = index;
    this.#state = arena.placeFloats(Field.Count);
    this.#maxGhosts = Math.floor(shardBytes / SHARD_BYTES_PER_GHOST);
    this.#ghosts = arena.place(this.#maxGhosts);
  }

  bytesIn(tier: Tier): number {
    return this.#floats[this.#state + tier];
  }

  get evictableBytes(): number {
    return this.bytesIn(Tier.Probation) + this.bytesIn(Tier.Main);
  }

  count(tier: Tier, bytes: number): void {
    this.#floats[this.#state + tier] += bytes;
  }

  /** Whether recording one more read would tell the policy nothing, so that the reader need not write. */
  knowsEnoughOf(item: Item, now: number): boolean {
    const { usage } = item;
    if (usage <= Usage.MaxReads || (usage & Usage.MaxReads) !== Usage.MaxReads) return false;
    const idle = now - item.lastUsedAt;
    const victimIdle = this.#floats[this.#state + Field.VictimIdleMs];
    return idle < MAX_UNRECORDED_MS && (victimIdle === 0 || idle < victimIdle);
  }

  /** The reads that a key starts with when it enters the cache. */
  initialReads(hash: number): number {
    if (this.#floats[this.#state + Field.VictimIdleMs] === 0) return 0;
    return this.#bytes[this.#ghostOf(hash)] === fingerprintOf(hash) ? 1 : 0;
  }

  /** Leaves `window` on the item to evict. There must be evictable bytes. */
  chooseVictim(window: Item, now: number): void {
    const overShare = this.bytesIn(Tier.Probation) > this.evictableBytes * PROBATION_SHARE;
    const count = this.#sample(overShare ? Tier.Probation : Tier.Main);
    const entries = this.#entries;
    // A first pass touches every item, so that the cache misses overlap.
    for (let index = 0; index < count; index++) window.at(entries[index]);
    let victim = 0;
    let worst = -1;
    for (let index = 0; index < count; index++) {
      window.at(entries[index]);
      const cost = (idleMs(window, now) * Math.sqrt(window.bytes)) / (window.reads || 1) ** 2;
      if (cost <= worst) continue;
      worst = cost;
      victim = window.address;
    }
    window.at(victim);
  }

  evicted(item: Item, hash: number, now: number): void {
    this.#bytes[this.#ghostOf(hash)] = fingerprintOf(hash);
    const at = this.#state + Field.VictimIdleMs;
    this.#floats[at] += (idleMs(item, now) - this.#floats[at]) / 64;
  }

  /** Gathers addresses of a tier's items from the buckets under a hand that goes round the index. */
  #sample(tier: Tier): number {
    const entries = this.#entries;
    const buckets = this.#index.bucketCount;
    let hand = this.#floats[this.#state + Field.Hand] | 0;
    let count = 0;
    for (let seen = 0; seen < buckets && count < (seen < Sample.Buckets ? Sample.Candidates : 1); seen++) {
      const end = this.#index.collect(hand, entries, count);
      for (let index = count; index < end; index++) {
        if ((entries[index] & Tier.Mask) === tier) entries[count++] = entries[index] & ~Tier.Mask;
      }
      hand = hand + 1 === buckets ? 0 : hand + 1;
    }
    this.#floats[this.#state + Field.Hand] = hand;
    return count;
  }

  /** The table in use follows the size of the index in powers of two, so it remembers about one cache's worth. */
  #ghostOf(hash: number): number {
    const wanted = GHOSTS_PER_BUCKET << (32 - Math.clz32(this.#index.bucketCount));
    return this.#ghosts + ((mix(hash) >>> 1) % Math.min(wanted, this.#maxGhosts));
  }
}

function fingerprintOf(hash: number): number {
  return (hash >>> 8) & 0xff || 1;
}

/** Never 0, so that size and reads still count among items used just now. */
function idleMs(item: Item, now: number): number {
  return Math.max(now - item.lastUsedAt, 0.001);
}
