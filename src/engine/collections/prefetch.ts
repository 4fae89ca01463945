import type { Arena } from '../arena.js';
import type { Engine } from '../engine.js';
import { Item, ItemType } from '../item.js';
import type { Key } from '../key.js';
import { mainRootOf } from './head.js';
import { Branch, CollectionType, Node, NodeKind } from './layout.js';
import type { Span } from './span.js';
import { orderOfName } from './table.js';

const WORDS_PER_LINE = 16;
/** Deeper than any real tree. It ends a descent through memory that is changing. */
const MAX_DEPTH = 8;
/** A child with fewer entries is taken for a leaf without a look, which would be the very wait to avoid. */
const LEAF_ENTRIES = 128;

/**
 * What `Stage` does for a batch's items, for the leaves of its collections. It takes no lock, so what it follows may be
 * garbage: it only loads, and only from within the arena.
 */
export class LeafPrefetcher {
  readonly #engine: Engine;
  readonly #windows: readonly Item[];
  readonly #arenas: Arena[];
  readonly #leaves: Int32Array;
  readonly #lines: Int32Array;
  readonly #sink = new Int32Array(1);
  #count = 0;

  constructor(engine: Engine, capacity: number) {
    this.#engine = engine;
    this.#windows = engine.shards.map(({ arena }) => new Item(arena, 0));
    this.#arenas = Array.from({ length: capacity }, () => engine.arenas[0]);
    this.#leaves = new Int32Array(capacity);
    this.#lines = new Int32Array(capacity);
  }

  /** `key` has been through a `Stage`. `name` is the member or field that is likely to be looked up. */
  add(key: Key, name: Span): void {
    if (key.likelyItem === 0) return;
    const { arena, number } = this.#engine.shardOf(key);
    const item = this.#windows[number].at(key.likelyItem);
    const { type } = item;
    if (type === ItemType.Bytes) return;
    const nodeBytes = arena.view.getInt32(item.valueStart, true);
    const isPacked = nodeBytes <= Node.Bytes;
    if (!isPacked && type !== CollectionType.Hash && type !== CollectionType.Set) return;
    const root = mainRootOf(item);
    const leaf = isPacked ? root : leafFor(arena, root, orderOfName(name, this.#engine.memory.hashSeed));
    if (!isNode(arena, leaf)) return;
    this.#arenas[this.#count] = arena;
    this.#lines[this.#count] = (isPacked ? nodeBytes + 63 : Node.Bytes) >> 6;
    this.#leaves[this.#count++] = leaf >> 2;
  }

  load(): void {
    let sum = 0;
    for (let index = 0; index < this.#count; index++) {
      const { words } = this.#arenas[index];
      const leaf = this.#leaves[index];
      for (let line = this.#lines[index] - 1; line >= 0; line--) sum ^= words[leaf + line * WORDS_PER_LINE];
    }
    this.#sink[0] = sum;
    this.#count = 0;
  }
}

function isNode(arena: Arena, address: number): boolean {
  return address > 0 && address < arena.bytes - 2 * Node.Bytes;
}

function leafFor(arena: Arena, root: number, order: number): number {
  const { words, floats, view } = arena;
  let node = root;
  for (let depth = 0; depth < MAX_DEPTH && isNode(arena, node); depth++) {
    if (view.getUint8(node + Node.Kind) !== NodeKind.Branch) break;
    const bounds = (node + Branch.Orders) >> 3;
    let slot = 0;
    for (let count = view.getUint8(node + Node.Count) & Branch.Fanout; count > 1; ) {
      const half = count >> 1;
      slot += half & -Number(floats[bounds + slot + half] <= order);
      count -= half;
    }
    const entries = words[((node + Branch.Counts) >> 2) + slot];
    node = words[((node + Branch.Children) >> 2) + slot];
    if (entries < LEAF_ENTRIES) break;
  }
  return node;
}
