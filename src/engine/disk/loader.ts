import type { Engine } from '../engine.js';
import type { DiskTier, Location } from './tier.js';

/** The most that one thread reads at once, but for a single larger record. */
const IN_FLIGHT_BYTES = 4 * 1024 * 1024;

/** Brings records back into memory for one thread, a group at a time, in order of arrival. */
export class DiskLoader {
  readonly #engine: Engine;
  readonly #tier: DiskTier;
  readonly #waiting = new Set<() => void>();
  #bytesInFlight = 0;
  #isStopped = false;

  constructor(engine: Engine, tier: DiskTier) {
    this.#engine = engine;
    this.#tier = tier;
  }

  get isBusy(): boolean {
    return this.#bytesInFlight >= IN_FLIGHT_BYTES;
  }

  /** Calls `use` in the step that restores the items, so that nothing on this thread can evict them first. */
  load(locations: readonly Location[], use: () => void): void {
    if (this.isBusy) this.#waiting.add(() => void this.#read(locations, use));
    else void this.#read(locations, use);
  }

  /** Reads in flight are dropped, so that nothing changes while the cache is saved. */
  stop(): void {
    this.#isStopped = true;
  }

  async #read(locations: readonly Location[], use: () => void): Promise<void> {
    const bytes = locations.reduce((total, { length }) => total + length, 0);
    this.#bytesInFlight += bytes;
    const records = await Promise.all(locations.map(({ position, length }) => this.#tier.log.read(position, length)));
    if (this.#isStopped) return;
    this.#engine.tick();
    // The first is wanted first, so it comes last: the others cannot then evict it.
    for (let index = locations.length - 1; index >= 0; index--) this.#tier.restore(locations[index], records[index]);
    this.#bytesInFlight -= bytes;
    for (const start of this.#waiting) {
      if (this.isBusy) break;
      this.#waiting.delete(start);
      start();
    }
    use();
  }
}
