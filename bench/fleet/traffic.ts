import { setTimeout as sleep } from 'node:timers/promises';
import type { Cache, Family } from 'memlease';
import { seededRandom } from '../../test/support/random.js';

export interface Workload {
  readonly keys: number;
  readonly readsPerSecond: number;
  readonly writesPerSecond: number;
}

const TICK_MS = 10;
const QUERY_MS = 2;
/** Half of all reads go to an eighth of the keys. */
const READ_SKEW = 3;

/** Skewed reads and writes at a fixed rate, over a database in memory. Every value that is read is checked. */
export class Traffic {
  reads = 0;
  failedReads = 0;
  staleReads = 0;
  /** Rows read from the database, by each cache. */
  readonly loads: number[];
  readonly #workload: Workload;
  readonly #families: Family<number, number | undefined>[];
  readonly #versions: Uint32Array;
  /** For each cache, the oldest version of each row that it may still return. */
  readonly #floors: Uint32Array[];
  readonly #random = seededRandom(1);
  readonly #pending = new Set<Promise<unknown>>();
  #timer: NodeJS.Timeout | undefined;

  constructor(caches: readonly Cache[], workload: Workload) {
    this.#workload = workload;
    this.#versions = new Uint32Array(workload.keys);
    this.#floors = caches.map(() => new Uint32Array(workload.keys));
    this.loads = caches.map(() => 0);
    this.#families = caches.map((cache, index) =>
      cache.define('row', {
        ttl: '1h',
        loadMany: (ids: number[]) => {
          this.loads[index] += ids.length;
          return sleep(QUERY_MS, new Map(ids.map((id) => [id, this.#versions[id]])));
        },
      }),
    );
  }

  async readEverything(cache = 0): Promise<void> {
    const ids = [...this.#versions.keys()];
    for (let from = 0; from < ids.length; from += 1000) await this.#read(cache, ids.slice(from, from + 1000));
  }

  start(): void {
    const perTick = (perSecond: number): number => Math.ceil((perSecond * TICK_MS) / 1000 / this.#families.length);
    this.#timer = setInterval(() => {
      for (const cache of this.#families.keys()) {
        this.#track(this.#read(cache, this.#draw(perTick(this.#workload.readsPerSecond), READ_SKEW)));
        for (const id of this.#draw(perTick(this.#workload.writesPerSecond), 1)) this.#track(this.#write(cache, id));
      }
    }, TICK_MS);
  }

  async stop(): Promise<void> {
    clearInterval(this.#timer);
    await Promise.all(this.#pending);
  }

  async loadsPerSecond(windowMs: number): Promise<number> {
    const total = (): number => this.loads.reduce((sum, loads) => sum + loads, 0);
    const before = total();
    await sleep(windowMs);
    return (total() - before) / (windowMs / 1000);
  }

  /** The share of reads that this cache's own servers could answer now, from a sample that changes nothing. */
  async hitRate(cache: number): Promise<number> {
    const found = await Promise.all(this.#draw(1000, READ_SKEW).map((id) => this.#families[cache].peek(id)));
    return found.filter((version) => version !== undefined).length / found.length;
  }

  #draw(count: number, skew: number): number[] {
    return Array.from({ length: count }, () => Math.floor(this.#workload.keys * this.#random() ** skew));
  }

  #track(work: Promise<void>): void {
    const tracked: Promise<unknown> = work.then(() => this.#pending.delete(tracked));
    this.#pending.add(tracked);
  }

  async #read(cache: number, ids: number[]): Promise<void> {
    const floors = ids.map((id) => this.#floors[cache][id]);
    this.reads += ids.length;
    try {
      const versions = await this.#families[cache].getMany(ids);
      this.staleReads += versions.filter((version, at) => (version ?? -1) < floors[at]).length;
    } catch {
      this.failedReads += ids.length;
    }
  }

  /** Every cache sees the same servers down, so each is held even to an invalidation that was only queued. */
  async #write(cache: number, id: number): Promise<void> {
    const version = ++this.#versions[id];
    await this.#families[cache].invalidate(id);
    for (const floors of this.#floors) floors[id] = Math.max(floors[id], version);
  }
}
