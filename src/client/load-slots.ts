import type { Clock, Timer } from '../core/clock.js';
import { MemleaseError } from '../core/errors.js';
import type { Source } from './definition.js';

const CHECK_MS = 25;
const STALL_MS = 1000;
/** Loaders that do no I/O could pass slots on for seconds without letting a timer run, and their leases would end. */
const LONGEST_RUN_MS = 100;

export type Release = () => void;

interface Waiter {
  readonly source: Source;
  readonly deadline: number;
  resolve(release: Release): void;
  reject(error: unknown): void;
}

/** Caps the loads in flight at one depth of nesting. With one cap for all depths, parents would starve their children. */
export class LoadSlots {
  readonly #clock: Clock;
  readonly #limit: number;
  readonly #waiters = new Set<Waiter>();
  /** Kept between turns: a new iterator would step over every waiter that has left. */
  #nextWaiters = this.#waiters.values();
  readonly #running = new Set<{ readonly source: Source }>();
  /** Lanes that hold a slot beyond the limit. */
  readonly #lentTo = new Set<string>();
  #lastProgress = 0;
  #lastCheck = 0;
  #timer: Timer | undefined;

  constructor(clock: Clock, limit: number) {
    this.#clock = clock;
    this.#limit = limit;
  }

  /** A slot now if one is free, otherwise in the order asked. Rejects with WAIT_TIMEOUT at `deadline`. */
  take(source: Source, deadline: number): Release | Promise<Release> {
    if (source.uncapped) return () => {};
    if (this.#waiters.size === 0) {
      if (this.#running.size < this.#limit) return this.#occupy(source);
      this.#lastProgress = this.#lastCheck = this.#clock.now();
      this.#nextWaiters = this.#waiters.values();
    }
    this.#timer ??= this.#clock.after(CHECK_MS, this.#check);
    return new Promise((resolve, reject) => this.#waiters.add({ source, deadline, resolve, reject }));
  }

  rejectAll(error: Error): void {
    for (const waiter of this.#waiters) waiter.reject(error);
    this.#waiters.clear();
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  #occupy(source: Source): Release {
    const slot = { source };
    this.#running.add(slot);
    return () => {
      this.#running.delete(slot);
      if (this.#clock.now() - this.#lastCheck < LONGEST_RUN_MS) this.#fillFreeSlots();
    };
  }

  #fillFreeSlots(): void {
    while (this.#waiters.size > 0 && this.#running.size < this.#limit) {
      const next = this.#nextWaiters.next().value as Waiter;
      this.#lastProgress = this.#clock.now();
      this.#waiters.delete(next);
      next.resolve(this.#occupy(next.source));
    }
  }

  readonly #check = (): void => {
    const now = this.#clock.now();
    this.#lastCheck = now;
    for (const waiter of this.#waiters) {
      if (now < waiter.deadline) break;
      this.#waiters.delete(waiter);
      const cause = 'loads are too slow, or loaders that read the cache without their ctx hold them all';
      waiter.reject(
        new MemleaseError('WAIT_TIMEOUT', `waited past maxWait for one of ${this.#limit} load slots: ${cause}`),
      );
    }
    this.#fillFreeSlots();
    if (now - this.#lastProgress >= STALL_MS) this.#breakStall();
    this.#timer = this.#waiters.size > 0 ? this.#clock.after(CHECK_MS, this.#check) : undefined;
  };

  /**
   * A loader that reads the cache without its `ctx` waits at its own depth, and enough of them hold every slot while
   * their inner loads queue. So when nothing moves, each loader that has no slot at all is lent one.
   */
  #breakStall(): void {
    this.#lastProgress = this.#clock.now();
    const served = new Set([...this.#lentTo, ...Array.from(this.#running, ({ source }) => source.lane)]);
    for (const { source } of this.#waiters) {
      const { lane } = source;
      if (served.has(lane)) continue;
      served.add(lane);
      this.#lend(lane);
    }
  }

  #lend(lane: string): void {
    this.#lentTo.delete(lane);
    for (const waiter of this.#waiters) {
      if (waiter.source.lane !== lane) continue;
      this.#waiters.delete(waiter);
      this.#lentTo.add(lane);
      waiter.resolve(() => this.#lend(lane));
      return;
    }
  }
}
