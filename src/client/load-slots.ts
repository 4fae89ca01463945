import type { Clock, Timer } from '../core/clock.js';
import { MemleaseError } from '../core/errors.js';
import type { Source } from './definition.js';

const CHECK_MS = 25;
const STALL_MS = 1000;

export type Release = () => void;

interface Waiter {
  readonly lane: string;
  readonly deadline: number;
  resolve(release: Release): void;
  reject(error: unknown): void;
}

/** Caps the loads in flight at one depth of nesting. With one cap for all depths, parents would starve their children. */
export class LoadSlots {
  readonly #clock: Clock;
  readonly #limit: number;
  readonly #waiters = new Set<Waiter>();
  readonly #running = new Set<{ readonly lane: string }>();
  /** Lanes that hold a slot beyond the limit. */
  readonly #lentTo = new Set<string>();
  #lastProgress = 0;
  #timer: Timer | undefined;

  constructor(clock: Clock, limit: number) {
    this.#clock = clock;
    this.#limit = limit;
  }

  /** A slot now if one is free, otherwise in the order asked. Rejects with WAIT_TIMEOUT at `deadline`. */
  take(source: Source, deadline: number): Release | Promise<Release> {
    if (source.uncapped) return () => {};
    if (this.#running.size < this.#limit) return this.#occupy(source);
    if (this.#waiters.size === 0) this.#lastProgress = this.#clock.now();
    this.#timer ??= this.#clock.after(CHECK_MS, this.#check);
    return new Promise((resolve, reject) => this.#waiters.add({ lane: source.lane, deadline, resolve, reject }));
  }

  rejectAll(error: Error): void {
    for (const waiter of this.#waiters) waiter.reject(error);
    this.#waiters.clear();
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  #occupy(source: { readonly lane: string }): Release {
    const slot = {
      get lane(): string {
        return source.lane;
      },
    };
    this.#running.add(slot);
    return () => {
      this.#running.delete(slot);
      const [next] = this.#waiters;
      if (!next) return;
      this.#lastProgress = this.#clock.now();
      this.#waiters.delete(next);
      next.resolve(this.#occupy(next));
    };
  }

  readonly #check = (): void => {
    const now = this.#clock.now();
    for (const waiter of this.#waiters) {
      if (now < waiter.deadline) continue;
      this.#waiters.delete(waiter);
      waiter.reject(new MemleaseError('WAIT_TIMEOUT', `waited past maxWait for one of ${this.#limit} load slots`));
    }
    if (now - this.#lastProgress >= STALL_MS) this.#breakStall();
    this.#timer = this.#waiters.size > 0 ? this.#clock.after(CHECK_MS, this.#check) : undefined;
  };

  /**
   * A loader that reads the cache without its `ctx` waits at its own depth, and enough of them hold every slot while
   * their inner loads queue. So when nothing moves, each loader that has no slot at all is lent one.
   */
  #breakStall(): void {
    this.#lastProgress = this.#clock.now();
    const served = new Set([...this.#lentTo, ...Array.from(this.#running, ({ lane }) => lane)]);
    for (const { lane } of this.#waiters) {
      if (served.has(lane)) continue;
      served.add(lane);
      this.#lend(lane);
    }
  }

  #lend(lane: string): void {
    this.#lentTo.delete(lane);
    for (const waiter of this.#waiters) {
      if (waiter.lane !== lane) continue;
      this.#waiters.delete(waiter);
      this.#lentTo.add(lane);
      waiter.resolve(() => this.#lend(lane));
      return;
    }
  }
}
