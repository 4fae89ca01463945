import type { Engine } from '../../engine/engine.js';
import { Tier } from '../../engine/hash-index.js';
import { Item, Mark } from '../../engine/item.js';
import { Keys } from '../../engine/key.js';
import type { Shard } from '../../engine/shard.js';
import type { Slices } from './pending.js';
import type { Runtime } from './runtime.js';

/** About 600 items: some tens of microseconds under a lock. */
const GROUPS_PER_SLICE = 64;

/**
 * Visits each live item of the shards that exists throughout exactly once, yielding between holds of a lock. A split
 * keeps the low bits of a bucket's number, so the buckets that share them are a group that no key ever leaves.
 * `visit` must not store anything.
 */
export function* walkItems(
  engine: Engine,
  shards: readonly Shard[],
  visit: (item: Item, shard: Shard) => void,
): Slices {
  const entries: number[] = [];
  for (const shard of shards) {
    const { index } = shard;
    const window = new Item(shard.arena, 0);
    const groups = 2 ** Math.floor(Math.log2(index.bucketCount));
    for (let first = 0; first < groups; first += GROUPS_PER_SLICE) {
      engine.withLocks([shard], () => {
        let count = 0;
        for (let base = first; base < index.bucketCount; base += groups) {
          const end = Math.min(base + GROUPS_PER_SLICE, index.bucketCount);
          for (let bucket = base; bucket < end; bucket++) count = index.collect(bucket, entries, count);
        }
        // A first pass touches every item, so that the cache misses overlap.
        for (let at = 0; at < count; at++) window.at(entries[at] & ~Tier.Mask);
        for (let at = 0; at < count; at++) {
          if (!shard.isDead(window.at(entries[at] & ~Tier.Mask))) visit(window, shard);
        }
      });
      yield;
    }
  }
}

/** Makes every key follow the eviction policy. */
export function pinByPolicy({ engine, data }: Runtime): Slices {
  return walkItems(engine, engine.shards, (item, shard) => {
    if (item.space !== Keys.CacheSpace) shard.setPinned(item, data.marksFor(item.expiresAt) === Mark.Pinned);
  });
}
