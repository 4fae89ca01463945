import { copyBytes, Region } from '../../core/region.js';
import { Mutation } from '../../engine/context.js';
import { Draft, draftOf } from '../../engine/draft.js';
import type { Engine } from '../../engine/engine.js';
import { type Item, Mark } from '../../engine/item.js';
import { type Key, Keys } from '../../engine/key.js';
import type { ItemReader, Shard } from '../../engine/shard.js';
import { parseUnsigned64 } from '../../protocol/memcached/line.js';
import { Outcome } from '../../protocol/memcached/replies.js';
import { Mode, Option, type Request } from '../../protocol/memcached/request.js';
import { Counter, type Counters } from '../counters.js';
import type { SharedState } from '../settings.js';
import { expiryAfter, expiryOf } from './expiry.js';
import { Invalidations } from './invalidations.js';

const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** What a command that ended `Done` left in the cache. The next command overwrites it. */
export class Result {
  cas = 0;
  /** For arithmetic: the new value, whether the item was made for it, and its expiry before the request's TTLs. */
  digits = '';
  wasCreated = false;
  formerExpiry = 0;
}

/** What memcached's commands do, whichever protocol carried them. Nothing here writes a reply. */
export class CacheCommands {
  readonly result = new Result();
  readonly invalidations: Invalidations;
  readonly #engine: Engine;
  readonly #counters: Counters;
  readonly #maxValueBytes: number;
  readonly #flushes: Int32Array;
  readonly #draft = new Draft();
  readonly #digits = Region.allocate(20);
  #flushTimer: NodeJS.Timeout | undefined;

  constructor(shared: SharedState, engine: Engine, counters: Counters) {
    this.invalidations = new Invalidations(shared.memory);
    this.#engine = engine;
    this.#counters = counters;
    this.#maxValueBytes = shared.settings.maxValueBytes;
    this.#flushes = new Int32Array(shared.flushes);
  }

  get(key: Key, reader: ItemReader): boolean {
    const isHit = this.#engine.shardOf(key).read(key, reader);
    this.#counters.add(isHit ? Counter.GetHits : Counter.GetMisses);
    return isHit;
  }

  /** With a reader, this is get-and-touch. */
  touch(request: Request, key: Key, reader?: ItemReader): Outcome {
    const shard = this.#lock(key);
    const item = shard.find(key);
    if (item !== undefined) {
      shard.recordRead(key, item);
      reader?.take(item);
      shard.setExpiry(key, item, expiryOf(request.ttl, this.#engine.now));
    }
    shard.unlock();
    this.#counters.add(item === undefined ? Counter.TouchMisses : Counter.TouchHits);
    return item === undefined ? Outcome.NotFound : Outcome.Done;
  }

  store(request: Request, key: Key, input: Region): Outcome {
    const shard = this.#lock(key);
    const outcome = request.has(Option.TooLarge)
      ? this.#refuse(request, key, shard)
      : this.#store(request, key, input, shard);
    shard.unlock();
    this.#counters.add(outcome === Outcome.TooLarge ? Counter.StoresTooLarge : Counter.Sets);
    if (outcome === Outcome.NoMemory) this.#counters.add(Counter.StoresWithoutMemory);
    return outcome;
  }

  delete(request: Request, key: Key): Outcome {
    const shard = this.#lock(key);
    const outcome = this.#delete(request, key, shard);
    shard.unlock();
    this.#counters.add(outcome === Outcome.Done ? Counter.DeleteHits : Counter.DeleteMisses);
    this.invalidations.deleted(key);
    return outcome;
  }

  calculate(request: Request, key: Key): Outcome {
    const shard = this.#lock(key);
    const outcome = this.#calculate(request, key, shard);
    shard.unlock();
    const increments = request.mode === Mode.Increment;
    if (outcome === Outcome.NotFound)
      this.#counters.add(increments ? Counter.IncrementMisses : Counter.DecrementMisses);
    if (outcome === Outcome.Done) this.#counters.add(increments ? Counter.IncrementHits : Counter.DecrementHits);
    return outcome;
  }

  /** Empties the cache, now or when `ttl` is up. It replaces any flush that is still waiting, on any thread. */
  flush(ttl: number): void {
    this.#counters.add(Counter.Flushes);
    const number = (Atomics.add(this.#flushes, 0, 1) + 1) | 0;
    clearTimeout(this.#flushTimer);
    this.#flushAt(ttl === 0 ? 0 : expiryOf(ttl, this.#engine.now), number);
  }

  #flushAt(time: number, number: number): void {
    const delay = time - this.#engine.now;
    if (delay <= 0) {
      this.#engine.flush(Keys.CacheSpace);
      this.invalidations.flushed();
      return;
    }
    const retry = (): void => {
      this.#engine.tick();
      if (Atomics.load(this.#flushes, 0) === number) this.#flushAt(time, number);
    };
    this.#flushTimer = setTimeout(retry, Math.min(delay, LONGEST_TIMER_MS));
  }

  /** No `finally` goes with this: an exception ends the process, as it must when a change is half made. */
  #lock(key: Key): Shard {
    const shard = this.#engine.shardOf(key);
    shard.lock();
    return shard;
  }

  /** A set that fails must not leave the value that it meant to replace. */
  #refuse(request: Request, key: Key, shard: Shard): Outcome {
    const wouldReplace = request.mode === Mode.Set || request.mode === Mode.Replace;
    const item = wouldReplace ? shard.find(key) : undefined;
    if (item !== undefined && !failsCas(request, item)) shard.remove(item, Mutation.Deleted, key.hash);
    return Outcome.TooLarge;
  }

  #store(request: Request, key: Key, input: Region, shard: Shard): Outcome {
    const draft = this.#draft;
    draft.setValue(input, request.valueStart, request.valueLength);
    draft.flags = request.clientFlags;
    draft.expiresAt = expiryOf(request.ttl, this.#engine.now);
    draft.marks = Mark.None;
    const { mode } = request;
    if (mode === Mode.Set && !request.has(Option.CompareCas)) return this.#put(shard, key, draft);
    const item = shard.find(key);
    if (mode === Mode.Add) return item === undefined ? this.#put(shard, key, draft) : Outcome.NotStored;
    if (mode === Mode.Append || mode === Mode.Prepend) return this.#join(request, key, shard, item);
    if (request.has(Option.CompareCas)) return this.#swap(request, key, shard, item);
    return item === undefined ? Outcome.NotStored : this.#put(shard, key, draft);
  }

  #swap(request: Request, key: Key, shard: Shard, item: Item | undefined): Outcome {
    if (item === undefined) {
      this.#counters.add(Counter.CasMisses);
      return Outcome.NotFound;
    }
    if (item.cas !== request.cas) {
      if (!request.has(Option.Invalidate) || request.cas === 0 || request.cas > item.cas) {
        this.#counters.add(Counter.CasMismatches);
        return Outcome.Exists;
      }
      // A late fill that asked for it is kept, but as stale, and leaves the expiry and the lease as they were.
      this.#draft.expiresAt = item.expiresAt;
      this.#draft.marks = Mark.Stale | (item.shape & Mark.Leased);
    }
    this.#counters.add(Counter.CasHits);
    return this.#put(shard, key, this.#draft);
  }

  #join(request: Request, key: Key, shard: Shard, item: Item | undefined): Outcome {
    if (item === undefined) return Outcome.NotStored;
    if (request.cas !== 0 && failsCas(request, item)) return Outcome.Exists;
    const { source, start, length } = this.#draft;
    if (item.valueLength + length > this.#maxValueBytes) return Outcome.NotStored;
    const joined = draftOf(item, length);
    const prepends = request.mode === Mode.Prepend;
    if (prepends) joined.source.bytes.copyWithin(length, 0, joined.length);
    copyBytes(source, start, joined.source, prepends ? 0 : joined.length, length);
    joined.length += length;
    joined.marks = Mark.None;
    return this.#put(shard, key, joined);
  }

  #delete(request: Request, key: Key, shard: Shard): Outcome {
    const item = shard.find(key);
    if (item === undefined) return Outcome.NotFound;
    if (failsCas(request, item)) return Outcome.Exists;
    if (!request.has(Option.Invalidate)) shard.remove(item, Mutation.Deleted, key.hash);
    else {
      shard.markStale(item);
      if (request.has(Option.NewTtl)) shard.setExpiry(key, item, expiryOf(request.ttl, this.#engine.now));
    }
    return Outcome.Done;
  }

  #calculate(request: Request, key: Key, shard: Shard): Outcome {
    const item = shard.find(key);
    if (item === undefined && !request.has(Option.Vivify)) return Outcome.NotFound;
    let value = request.initial;
    if (item !== undefined) {
      if (item.valueLength === 0 || item.has(Mark.Chained)) return Outcome.NotNumeric;
      if (request.cas !== 0 && failsCas(request, item)) return Outcome.Exists;
      const text = item.region.bytes.toString('latin1', item.valueStart, item.valueStart + item.valueLength);
      const old = parseUnsigned64(text.trim());
      if (old === undefined) return Outcome.NotNumeric;
      value = applyDelta(old, request);
      shard.recordRead(key, item);
    }
    const { result } = this;
    result.digits = value.toString();
    result.wasCreated = item === undefined;
    result.formerExpiry = item?.expiresAt ?? Number.POSITIVE_INFINITY;
    const draft = this.#draft;
    draft.setValue(this.#digits, 0, this.#digits.bytes.write(result.digits, 'latin1'));
    draft.flags = item?.flags ?? 0;
    draft.marks = (item?.shape ?? 0) & Mark.LeaseState;
    draft.expiresAt = expiryAfter(request, result.formerExpiry, result.wasCreated, this.#engine.now);
    return this.#put(shard, key, draft);
  }

  #put(shard: Shard, key: Key, draft: Draft): Outcome {
    const item = shard.put(key, draft);
    if (item === undefined) return Outcome.NoMemory;
    this.result.cas = item.cas;
    return Outcome.Done;
  }
}

function failsCas(request: Request, item: Item): boolean {
  return request.has(Option.CompareCas) && item.cas !== request.cas;
}

/** An increment wraps at 64 bits, and a decrement stops at 0. */
function applyDelta(value: bigint, { mode, delta }: Request): bigint {
  if (mode === Mode.Increment) return BigInt.asUintN(64, value + delta);
  return value > delta ? value - delta : 0n;
}
