import { mainRootOf, nodeBytesOf } from '../../engine/collections/head.js';
import { entriesUnder, Node } from '../../engine/collections/layout.js';
import { BLOCK_BYTES } from '../../engine/collections/paged-string.js';
import type { Engine } from '../../engine/engine.js';
import { ItemType } from '../../engine/item.js';
import type { Key } from '../../engine/key.js';
import { Bound, Room, recordBytesFor, type StringEdit } from './room.js';

/** Upper bounds on what a key holds after the commands so far. */
interface Outlook {
  entries: number;
  /** Of its names and values, or of a string. */
  bytes: number;
  /** The memory that it takes. */
  size: number;
  /** Of a string that was set in one piece, which its first edit rewrites. */
  plainBytes: number;
  /** What the transaction has added, and no move has been charged for. */
  freshBytes: number;
  /** What splitting the nodes that it has already can take, in all. */
  splitsLeft: number;
  /** The most that any one command will ask for, for splits, when its turn comes. */
  splitsAsked: number;
  /** How far a string is edited, and what has been counted for filling its blocks. */
  end: number;
  paddingBytes: number;
}

/**
 * The room for a whole transaction. It follows each key from command to command, so that a copy counts what was written
 * before it, and so that what can happen to a key only once is counted once. Each command still reserves for itself.
 */
export class Forecast extends Room {
  readonly #engine: Engine;
  readonly #outlooks = new Map<number, Outlook>();

  constructor(engine: Engine) {
    // The last command asks for its base pages again, after the others have used theirs.
    super(engine, 2 * Bound.BasePages);
    this.#engine = engine;
  }

  override need(key: Key, entries: number, bytes: number): void {
    const outlook = this.#outlookOf(key);
    const worstSplits = entries * Bound.NodesPerEntry * Node.Bytes;
    const splits = Math.min(worstSplits, outlook.splitsLeft);
    const headroom = Math.max(0, Math.min(worstSplits, 2 * outlook.size) - splits - outlook.splitsAsked);
    const records = recordBytesFor(entries, bytes);
    super.needPlain(key, bytes, splits + headroom + records);
    outlook.splitsLeft -= splits;
    outlook.splitsAsked += headroom;
    outlook.entries += entries;
    outlook.bytes += bytes;
    outlook.freshBytes += bytes;
    outlook.size += Math.max(bytes, records) + splits;
  }

  override needPlain(key: Key, bytes: number): void {
    super.needPlain(key, bytes);
    const outlook = this.#outlookOf(key);
    outlook.plainBytes = Math.max(outlook.plainBytes, bytes);
    outlook.bytes = Math.max(outlook.bytes, bytes);
    outlook.size = Math.max(outlook.size, bytes);
  }

  override needEdit(key: Key, { length, end, bytes, writes }: StringEdit): void {
    const outlook = this.#outlookOf(key);
    const rewritten = outlook.plainBytes;
    const known = Math.max(length, outlook.end);
    outlook.end = Math.max(known, end);
    const padding = Math.min(2 * writes * BLOCK_BYTES, outlook.end + BLOCK_BYTES - outlook.paddingBytes);
    outlook.paddingBytes += padding;
    outlook.plainBytes = 0;
    const newBlocks = Math.ceil((outlook.end - known + rewritten) / BLOCK_BYTES);
    this.need(key, newBlocks + 2 * writes, bytes + rewritten + padding);
  }

  override needMove(source: Key, target: Key, bytes: number): void {
    const from = this.#outlookOf(source);
    const fresh = from.freshBytes;
    this.need(target, 1, bytes + fresh);
    from.freshBytes = 0;
  }

  /** For giving `target` the very value of `source`. */
  needCopy(source: Key, target: Key): void {
    const from = this.#outlookOf(source);
    const to = this.#outlookOf(target);
    super.needPlain(target, from.size);
    // The copy may not happen, so the target has the larger of the two values.
    for (const field of ['entries', 'bytes', 'size', 'plainBytes', 'freshBytes', 'splitsLeft', 'end'] as const) {
      to[field] = Math.max(to[field], from[field]);
    }
  }

  /** For replacing `target` with a collection of at most all the entries of `sources`. */
  needUnion(sources: readonly Key[], target: Key): void {
    const outlooks = new Set(sources.map((key) => this.#outlookOf(key)));
    const total = (field: 'entries' | 'bytes'): number => [...outlooks].reduce((sum, each) => sum + each[field], 0);
    const [entries, bytes] = [total('entries'), total('bytes')];
    const outlook = this.#outlookOf(target);
    this.need(target, entries, bytes);
    Object.assign(outlook, { entries, bytes, size: Math.max(bytes, recordBytesFor(entries, bytes)) });
  }

  /** For replacing `target` with a string as long as the longest of `sources`, which may have gaps. */
  needLongest(sources: readonly Key[], target: Key, storedLength: number): void {
    const outlooks = sources.map((key) => this.#outlookOf(key));
    this.needPlain(
      target,
      outlooks.reduce((longest, { bytes, end }) => Math.max(longest, bytes, end), storedLength),
    );
  }

  override forget(): void {
    super.forget();
    this.#outlooks.clear();
  }

  #outlookOf(key: Key): Outlook {
    const outlook = this.#outlooks.get(key.hash) ?? this.#present(key);
    this.#outlooks.set(key.hash, outlook);
    return outlook;
  }

  #present(key: Key): Outlook {
    const shard = this.#engine.shardOf(key);
    const item = shard.find(key);
    const nodeBytes = item === undefined ? 0 : nodeBytesOf(item);
    const plainBytes = item?.type === ItemType.Bytes ? item.valueLength : 0;
    return {
      entries: item !== undefined && nodeBytes > 0 ? entriesUnder(shard.arena, mainRootOf(item)) : 0,
      bytes: nodeBytes + plainBytes,
      size: nodeBytes + (item?.bytes ?? 0),
      plainBytes,
      freshBytes: 0,
      // A sorted set that outgrows its one leaf also gains a branch and an index.
      splitsLeft: 2 * nodeBytes + 2 * Math.min(nodeBytes, Node.Bytes),
      splitsAsked: 0,
      end: 0,
      paddingBytes: 0,
    };
  }
}
