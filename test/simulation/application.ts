import { openCache } from '../../src/client/cache.js';
import { type CacheOptions, parseSettings } from '../../src/client/settings.js';
import type { LoadContext } from '../../src/client/types.js';
import { type Facts, merge } from './checker.js';
import { SimulatedStore, TIMEOUT_MS } from './network.js';
import type { World } from './world.js';

export const IDS = [0, 1, 2, 3];
export const LOCAL_MAX_AGE_MS = 200;
const MAX_LOADS = 3;
const LEASE_MS = 400;
const AFTER_MARK_MS = 150;

class LoaderFailure extends Error {}

/** One simulated process: the real library, with families that use every kind of dependency. */
export class Application {
  isAlive = true;
  readonly stores: SimulatedStore[] = [];
  readonly cache;
  readonly #world: World;
  readonly #families;
  readonly #lagMs: number;
  #loadsInFlight = 0;

  constructor(world: World, options: CacheOptions, version: number) {
    const isAlive = () => this.isAlive;
    this.#world = world;
    this.#lagMs = options.local ? LOCAL_MAX_AGE_MS : 0;
    const limits = { maxLoads: MAX_LOADS, leaseTtl: `${LEASE_MS}ms`, timeout: `${TIMEOUT_MS}ms` } as const;
    this.cache = openCache(parseSettings({ ...options, ...limits, onProblem() {} }), {
      clock: world.scheduler.clockFor(isAlive),
      maxQueueBytes: world.scheduler.pick([300, 100_000]),
      openStore: ({ host }) => {
        this.stores.push(new SimulatedStore(world.scheduler, world.serverAt(host), isAlive));
        return this.stores.at(-1) as SimulatedStore;
      },
    });
    this.#families = this.#defineFamilies(options, version);
  }

  #defineFamilies(options: CacheOptions, version: number) {
    const { cache } = this;
    const { scheduler, isCalm } = this.#world;
    const ttl = isCalm ? '1h' : scheduler.pick(['300ms', '1h'] as const);
    const rows = cache.define('row', {
      ttl,
      version,
      pool: options.pools && 'rows',
      loadMany: async (ids: number[]) => {
        const facts = await this.#query(
          ids.map((id) => `row ${id}`),
          10,
          'all rows',
        );
        return new Map(ids.map((id) => [id, { [`row ${id}`]: facts[`row ${id}`], 'all rows': facts['all rows'] }]));
      },
    });
    const tagged = cache.define('tagged', {
      ttl,
      tags: (id: number) => [`group ${id % 2}`],
      load: (id: number) => this.#query([], 10, `group ${id % 2}`),
    });
    const pages = cache.define('page', {
      ttl: '1h',
      load: async (id: number, context: LoadContext) => {
        await context.dependsOn(`layout ${id}`);
        const own = await this.#query([], 5, `layout ${id}`);
        const parts = await Promise.all([context.getMany(rows, [id, (id + 1) % IDS.length]), context.get(tagged, id)]);
        return merge([own, ...(parts.flat() as Facts[])]);
      },
    });
    const sites = cache.define('site', {
      ttl: '1h',
      load: async (id: number, context: LoadContext) => merge(await context.getMany(pages, [id, 0])),
    });
    const slow = cache.define('slow', { ttl, load: (id: number) => this.#query([`slow ${id}`], LEASE_MS * 2) });
    const news = cache.define('news', {
      ttl: '100ms',
      refreshAhead: '30ms',
      stale: { whileRefreshing: '1s', onError: '1s', afterMark: `${AFTER_MARK_MS}ms` },
      load: (id: number) => this.#query([], 20, `news ${id}`),
    });
    return { rows, tagged, pages, sites, slow, news };
  }

  /** Reads the database at once and answers later, which is the gap that a stale fill needs. */
  async #query(counted: string[], longestMs: number, ...others: string[]) {
    const { scheduler, checker, isCalm } = this.#world;
    const facts = checker.read(...counted, ...others);
    for (const name of counted) this.#world.countLoad(name);
    // Loaders run at three depths.
    if (++this.#loadsInFlight > MAX_LOADS * 3) checker.violations.push(`${this.#loadsInFlight} loads in flight`);
    await scheduler.sleep(scheduler.between(0, longestMs));
    this.#loadsInFlight--;
    if (!isCalm && scheduler.chance(0.03)) throw new LoaderFailure();
    return facts;
  }

  async read(name?: string, id = this.#world.scheduler.pick(IDS)) {
    const { scheduler, checker } = this.#world;
    name ??= scheduler.chance(0.03) ? 'slow' : scheduler.pick(['rows', 'rows', 'tagged', 'pages', 'sites', 'news']);
    const startedAt = scheduler.now;
    try {
      checker.check(`${name}(${id})`, await this.#families[name].get(id), this, startedAt, this.#lagMs);
    } catch (error) {
      if (!(error instanceof LoaderFailure)) checker.violations.push(`${name}(${id}) failed: ${error.stack}`);
    }
  }

  readEverything() {
    return Promise.all(Object.keys(this.#families).flatMap((name) => IDS.map((id) => this.read(name, id))));
  }

  async write() {
    const { scheduler, checker } = this.#world;
    const { rows, slow, news } = this.#families;
    const id = scheduler.pick(IDS);
    const tag = (name: string) => [name, () => this.cache.invalidateTags([name])] as const;
    const row = [`row ${id}`, () => rows.invalidate(id)] as const;
    const [name, invalidate, graceMs = 0] = scheduler.pick([
      row,
      row,
      row,
      tag(`group ${id % 2}`),
      tag(`layout ${id}`),
      ['all rows', () => rows.invalidateAll()],
      [`slow ${id}`, () => slow.invalidate(id)],
      [`news ${id}`, () => news.invalidate(id)],
      [`news ${id}`, () => news.markStale(id), AFTER_MARK_MS],
    ] as (readonly [string, () => Promise<{ status: string }>, number?])[]);
    const version = checker.write(name);
    const { status } = await invalidate();
    checker.invalidated(name, version, scheduler.now + graceMs, this, status);
  }
}
