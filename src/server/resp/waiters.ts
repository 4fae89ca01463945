import type { CollectionType } from '../../engine/collections/layout.js';
import { type Key, Keys } from '../../engine/key.js';
import type { EngineMemory } from '../../engine/memory.js';
import { Topic, TopicId } from '../../engine/topic.js';
import { textOf } from '../../protocol/resp/reply.js';
import { Counter, type Counters } from '../counters.js';
import type { Pending } from './pending.js';
import { HASH_SLOTS } from './shared.js';

/** Keys that are too long to exist need not be told apart. */
function nameOf({ space, source, start, length }: Key, type: CollectionType): string {
  return `${type}:${space}:${textOf({ source, start, length: Math.min(length, Keys.MaxBytes + 1) })}`;
}

/**
 * One thread's blocked clients. A waiter counts itself under the lock that it found its key absent under, and whoever
 * creates the key reads that count under the same lock, so no arrival is missed. A wake-up is only a hint: the waiter
 * runs its command again, and so an element goes to exactly one.
 */
export class Waiters {
  /** Waiters of all threads, by the hash of their key. */
  readonly #counts: Int32Array;
  readonly #counters: Counters;
  readonly #queues = new Map<string, Set<Pending>>();
  readonly #arrivals: Topic<string>;
  readonly #ready = new Set<string>();
  #isBusy = false;

  constructor(memory: EngineMemory, counts: Int32Array, counters: Counters) {
    this.#counts = counts;
    this.#counters = counters;
    this.#arrivals = new Topic(memory, TopicId.Arrivals);
    this.#arrivals.subscribe((name) => {
      if (this.#queues.has(name)) this.#ready.add(name);
      this.serveReady();
    });
  }

  /** Returns what to call to leave. */
  enter(waiter: Pending, type: CollectionType, keyCount: number): () => void {
    const keys = waiter.job.keys.slice(0, keyCount);
    const count = (change: number): void => {
      for (const key of keys) Atomics.add(this.#counts, key.hash & (HASH_SLOTS - 1), change);
      this.#counters.add(Counter.BlockedClients, change);
    };
    const names = keys.map((key) => nameOf(key, type));
    for (const name of names) this.#queues.set(name, (this.#queues.get(name) ?? new Set()).add(waiter));
    count(1);
    return () => {
      count(-1);
      for (const name of names) {
        const queue = this.#queues.get(name);
        if (queue?.delete(waiter) && queue.size === 0) this.#queues.delete(name);
      }
    };
  }

  /** A key has come to exist. This thread's waiters are served by `serveReady`, once the command is over. */
  arrived(key: Key, type: CollectionType): void {
    if (this.#counts[key.hash & (HASH_SLOTS - 1)] === 0) return;
    const wasBusy = this.#isBusy;
    this.#isBusy = true;
    this.#arrivals.publish(nameOf(key, type));
    this.#isBusy = wasBusy;
  }

  /** Oldest waiter first. No lock may be held. */
  serveReady(): void {
    if (this.#ready.size === 0 || this.#isBusy) return;
    this.#isBusy = true;
    for (const name of this.#ready) {
      this.#ready.delete(name);
      for (const waiter of this.#queues.get(name) ?? []) {
        if (waiter.attempt()) break;
      }
    }
    this.#isBusy = false;
  }
}
