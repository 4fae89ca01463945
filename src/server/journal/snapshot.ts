import type { Region } from '../../core/region.js';
import { nodeBytesOf } from '../../engine/collections/head.js';
import { CollectionType } from '../../engine/collections/layout.js';
import { compareSpans } from '../../engine/collections/span.js';
import { Tier } from '../../engine/hash-index.js';
import { Item } from '../../engine/item.js';
import { Key, Keys } from '../../engine/key.js';
import type { Shard } from '../../engine/shard.js';
import { describeItem } from '../resp/describe.js';
import { Effects, keyOf } from '../resp/effects.js';
import type { Runtime } from '../resp/runtime.js';
import type { Follower } from './follower.js';
import { LargeValue, PIECE_BYTES } from './large-value.js';
import { Kind, recordOf, type Sink, unitOf } from './records.js';
import { beforeAllTime } from './replayer.js';
import { UnitCommands } from './unit-commands.js';

const enum Slice {
  /** A slice lasts half as long as the clients' turn before it, within these bounds, so that load cannot starve it. */
  LeastMs = 1,
  MostMs = 3,
  /** About 300 items under one hold of a lock. */
  Groups = 24,
  RecordBytes = 64 * 1024,
}

/**
 * Writes commands that build the databases from nothing, while clients go on changing them. It walks the keys a few at
 * a time, and follows the backlog meanwhile: a change to a key that it has passed is copied, and any other is left out,
 * since the walk will find its result. So the outcome is the exact state at the follower's last offset, with no
 * transaction in halves, and nothing is ever copied in memory.
 */
export class Snapshot {
  readonly #runtime: Runtime;
  readonly #follower: Follower;
  readonly #sink: Sink;
  readonly #copy = new Effects();
  readonly #commands = new UnitCommands();
  readonly #key = new Key();
  readonly #entries: number[] = [];
  /** Keys that the walk has passed but whose values are not yet copied. */
  readonly #large: LargeValue[] = [];
  #shard = 0;
  /** As in `walkItems`, the low bits of a key's hash name a group of buckets that it never leaves. */
  #groups = 1;
  #nextGroup = 0;
  #pausedAt = performance.now();

  constructor(runtime: Runtime, follower: Follower, sink: Sink) {
    this.#runtime = runtime;
    this.#follower = follower;
    this.#sink = sink;
  }

  /** Works for a moment, and says whether the snapshot is complete. */
  advance(): boolean {
    const { engine } = this.#runtime;
    const turnMs = performance.now() - this.#pausedAt;
    let mayGoOn = this.#catchUp();
    const deadline = performance.now() + Math.min(Math.max(turnMs / 2, Slice.LeastMs), Slice.MostMs);
    while (mayGoOn && this.#shard < engine.shards.length) {
      const shard = engine.shards[this.#shard];
      mayGoOn = engine.withLocks([shard], () => this.#step(shard)) && this.#send(Slice.RecordBytes) && this.#catchUp();
      if (performance.now() >= deadline) break;
    }
    this.#pausedAt = performance.now();
    if (this.#shard < engine.shards.length) return false;
    this.#send(0);
    return true;
  }

  close(): void {
    for (const value of this.#large) value.close();
  }

  #catchUp(): boolean {
    return this.#follower.pump((units, length) => this.#sift(units, length) && this.#send(Slice.RecordBytes));
  }

  #send(fromBytes: number): boolean {
    let mayGoOn = true;
    if (this.#copy.length < fromBytes) return mayGoOn;
    this.#copy.handTo({
      record: (database, commands, length) => {
        mayGoOn = this.#sink(recordOf(Kind.Changes, unitOf(database, commands, length)));
      },
      recordLoss() {
        throw new Error('a value is too large to be copied');
      },
    });
    return mayGoOn;
  }

  readonly #sift = (units: Region, length: number): true => {
    const commands = this.#commands;
    for (let at = 0; at < length; at = commands.unitEnd) {
      for (commands.open(units, at); commands.next(); ) {
        if (this.#concernsCopy(commands)) this.#copy.addEncoded(commands.space, units, commands.start, commands.end);
      }
    }
    return true;
  };

  #concernsCopy(commands: UnitCommands): boolean {
    const { engine } = this.#runtime;
    const { request, space } = commands;
    if (request.count === 1) {
      for (const value of this.#large) if (value.key.space === space) value.flushed();
      return true;
    }
    const key = this.#key;
    engine.aim(key, request.source, request.start(1), request.length(1), space);
    const { number } = engine.shardOf(key);
    if (number !== this.#shard) return number < this.#shard;
    if ((key.hash & (this.#groups - 1)) >= this.#nextGroup) return false;
    return this.#large.find((value) => isSameKey(value.key, key))?.follow(commands) ?? true;
  }

  #step(shard: Shard): boolean {
    // Under the lock, so that every change to this shard is judged by where the walk stood when it was made.
    if (!this.#follower.pump(this.#sift)) return false;
    const { engine } = this.#runtime;
    engine.tick();
    const { now } = engine;
    // A key that has expired by this thread's clock may yet be saved by a thread that read the clock earlier.
    beforeAllTime(engine, () => {
      if (this.#large.length === 0) this.#walk(shard);
      else if (this.#large[0].step(now)) this.#large.shift()?.close();
    });
    if (this.#large.length === 0 && this.#nextGroup === this.#groups) {
      this.#shard++;
      this.#nextGroup = 0;
    }
    return true;
  }

  #walk(shard: Shard): void {
    const { index } = shard;
    const entries = this.#entries;
    const window = new Item(shard.arena, 0);
    if (this.#nextGroup === 0) this.#groups = 2 ** Math.floor(Math.log2(index.bucketCount));
    const end = Math.min(this.#nextGroup + Slice.Groups, this.#groups);
    const fullAt = this.#copy.length + Slice.RecordBytes;
    for (; this.#nextGroup < end && this.#copy.length < fullAt; this.#nextGroup++) {
      let count = 0;
      for (let bucket = this.#nextGroup; bucket < index.bucketCount; bucket += this.#groups) {
        count = index.collect(bucket, entries, count);
      }
      // A first pass touches every item, so that the cache misses overlap.
      for (let at = 0; at < count; at++) window.at(entries[at] & ~Tier.Mask);
      for (let at = 0; at < count; at++) this.#visit(shard, window.at(entries[at] & ~Tier.Mask));
    }
  }

  #visit(shard: Shard, item: Item): void {
    if (item.space === Keys.CacheSpace || shard.isDead(item)) return;
    const { engine, data } = this.#runtime;
    const isSmall = item.type !== CollectionType.PagedString && item.bytes + nodeBytesOf(item) <= PIECE_BYTES;
    if (isSmall) {
      describeItem(data, shard, item, this.#copy);
      return;
    }
    const key = new Key();
    engine.aim(key, keyOf(item).copy().source, 0, item.keyLength, item.space);
    this.#large.push(new LargeValue(this.#runtime, key, this.#copy));
  }
}

function isSameKey(left: Key, right: Key): boolean {
  return left.hash === right.hash && left.space === right.space && compareSpans(left, right) === 0;
}
