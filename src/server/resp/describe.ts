import { CollectionType } from '../../engine/collections/layout.js';
import type { Tree } from '../../engine/collections/tree.js';
import { type Item, Mark } from '../../engine/item.js';
import type { Shard } from '../../engine/shard.js';
import type { Data } from './data.js';
import { type Effects, keyOf } from './effects.js';

/** Short commands keep a replay's reservations small. */
const ENTRIES_PER_COMMAND = 128;

/** Adds the commands that build this item where its key is absent. The shard must be locked. */
export function describeItem(data: Data, shard: Shard, item: Item, effects: Effects): void {
  const { space, type } = item;
  const key = keyOf(item);
  const { views, clock } = data;
  const inBatches = (name: string, tree: Tree, width: number, addEntry: (tree: Tree) => void): void => {
    tree.seekRank(0);
    for (let rank = 0, { size } = tree; rank < size; rank++, tree.next()) {
      if (rank % ENTRIES_PER_COMMAND === 0) {
        effects.begin(space, 2 + width * Math.min(ENTRIES_PER_COMMAND, size - rank));
        effects.part(name);
        effects.part(key);
      }
      addEntry(tree);
    }
  };
  const expiry = Number.isFinite(item.expiresAt) ? [BigInt(clock.toUnix(item.expiresAt))] : [];

  if (type === CollectionType.List)
    inBatches('RPUSH', views.list(shard, item), 1, (tree) => effects.part(tree.value()));
  else if (type === CollectionType.Set) {
    inBatches('SADD', views.set(shard, item).tree, 1, (tree) => effects.part(tree.name()));
  } else if (type === CollectionType.SortedSet) {
    inBatches('ZADD', views.sortedSet(shard, item).tree, 2, (tree) => {
      effects.part(tree.order);
      effects.part(tree.name());
    });
  } else if (type === CollectionType.Hash) {
    const { fields, deadlines } = views.hash(shard, item);
    inBatches('HSET', fields.tree, 2, (tree) => {
      effects.part(tree.name());
      effects.part(tree.value());
    });
    const { tree } = deadlines;
    for (tree.seekRank(0); tree.settle(); tree.skip()) {
      effects.add(space, 'HPEXPIREAT', key, BigInt(clock.toUnix(tree.order)), 'FIELDS', 1, tree.name());
    }
  } else {
    const isCacheEntry = !item.has(Mark.Pinned) && data.marksFor(item.expiresAt) === Mark.Pinned;
    const options = [...expiry.flatMap((time) => ['PXAT', time]), ...(isCacheEntry ? ['EVICTABLE'] : [])];
    return effects.add(space, 'SET', key, data.strings.whole(shard, item), ...options);
  }
  for (const time of expiry) effects.add(space, 'PEXPIREAT', key, time);
}
