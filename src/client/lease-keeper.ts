import type { Timer } from '../core/clock.js';
import { groupBy } from '../core/group.js';
import type { Server } from '../routing/server.js';
import type { Lease } from '../stores/store.js';
import type { Load } from './load.js';
import type { Miss } from './miss.js';
import type { Runtime } from './runtime.js';
import { type Dependency, UNKNOWN } from './tokens.js';

const RENEWALS_PER_LEASE = 5;

/** Keeps the leases and tokens of slow loads alive. Without it, a load that outlasts its lease would never fill. */
export class LeaseKeeper {
  readonly #runtime: Runtime;
  readonly #loads = new Set<Load>();
  #timer: Timer | undefined;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  keep(load: Load): void {
    this.#loads.add(load);
    this.#arm();
  }

  drop(load: Load): void {
    this.#loads.delete(load);
  }

  /** Gives up every lease, so that other processes need not wait for them to run out. */
  releaseAll(): Promise<void> {
    this.#timer?.cancel();
    const misses = this.#leased();
    this.#loads.clear();
    return this.#runtime.fills.release(misses);
  }

  #arm(): void {
    const { clock, settings } = this.#runtime;
    this.#timer ??= clock.inBackground(settings.leaseMs / RENEWALS_PER_LEASE, () => {
      this.#timer = undefined;
      if (this.#loads.size === 0) return;
      this.#arm();
      void Promise.allSettled([...this.#renewLeases(), ...Array.from(this.#loads, (load) => this.#renewTokens(load))]);
    });
  }

  #leased(): Miss[] {
    return [...this.#loads].flatMap(({ misses }) => misses.filter(({ lease }) => lease));
  }

  #renewLeases(): Promise<unknown>[] {
    return Array.from(
      groupBy(this.#leased(), ({ server }) => server as Server),
      ([server, misses]) => {
        const leases = misses.map(({ lease }) => lease as Lease);
        return server.call((store) => store.renew(leases, this.#runtime.settings.leaseMs));
      },
    );
  }

  /** A load whose token has died can only store a dead entry. Its lease is given up, so that waiters can load anew. */
  async #renewTokens(load: Load): Promise<void> {
    const ttlMs = this.#runtime.tokenTtlMs(load.definition);
    const hold = async (dependencies: Dependency[]): Promise<boolean> => {
      const tokens = await this.#runtime.tokens.take(dependencies, ttlMs);
      return tokens.every((token, at) => token === UNKNOWN || token === dependencies[at].token);
    };
    const [shared, ...own] = await Promise.all([
      hold(load.dependencies.list()),
      ...load.misses.map((miss) => hold([...miss.dependencies.list(), ...generationOf(miss)])),
    ]);
    await this.#runtime.fills.release(load.misses.filter((_, index) => !shared || !own[index]));
  }
}

function generationOf({ definition: { space }, server, lease, stamp }: Miss): Dependency[] {
  return lease ? [{ pool: space.pool, key: space.generationKey, hash: 0, server, token: stamp }] : [];
}
