import { hasCode, MemleaseError } from '../core/errors.js';
import { groupBy } from '../core/group.js';
import { entryKey, noteKey } from '../core/keys.js';
import { textAt, textRecord } from '../core/text-record.js';
import { type Invalidation, outcomeOf } from '../routing/fleet.js';
import type { Pool } from '../routing/pool.js';
import { DEFAULT_POOL } from '../routing/topology.js';
import { MAX_KEY_LENGTH } from '../stores/store.js';
import { definitionOf } from './family.js';
import type { Runtime } from './runtime.js';
import type { Cache, Family } from './types.js';

const ADDRESS = new RegExp(`^([\\w.-]+) ([!-z|~]{1,${MAX_KEY_LENGTH - 2}})$`);

/** What the package's other parts need of a cache, beyond its public interface. */
export class Internals {
  readonly runtime: Runtime;
  readonly #pool: Pool;

  constructor(runtime: Runtime) {
    this.runtime = runtime;
    this.#pool = runtime.fleet.pool(DEFAULT_POOL, 'pool');
  }

  /** Writes a small text wherever it could be read. Unlike an invalidation, a `queued` note is not sent again. */
  postNote(name: string, text: string, ttlMs: number): Promise<Invalidation> {
    const write = { key: noteKey(this.runtime.namespace, name), record: textRecord(text), ttlMs };
    const servers = this.#pool.invalidateAt(write.key);
    return outcomeOf(
      servers.map((server) =>
        unlessDown(
          server.call((store) => store.put([write]).then(() => true)),
          false,
        ),
      ),
    );
  }

  /** Undefined when there is none, or no server answers. */
  async readNote(name: string): Promise<string | undefined> {
    const key = noteKey(this.runtime.namespace, name);
    const records = await unlessDown(
      this.#pool.readFrom(key, true)?.call((store) => store.read([key])),
      undefined,
    );
    return records && textAt(records, 0);
  }

  /** Names an entry for a process that does not know its family. */
  addressOf<Key>(family: Family<Key, unknown>, id: Key): string {
    const { space } = definitionOf(family, this.runtime);
    return `${space.pool.name} ${entryKey(space.prefix, id)}`;
  }

  async invalidateAddresses(addresses: readonly string[]): Promise<Invalidation> {
    const parsed = addresses.map((address) => {
      const [, pool, key] = ADDRESS.exec(address) ?? [];
      if (key === undefined) throw new MemleaseError('INVALID_KEY', `${JSON.stringify(address)} is not an address`);
      return { pool: this.runtime.fleet.pool(pool, `the entry ${key}`), key };
    });
    const results = await Promise.all(
      Array.from(
        groupBy(parsed, ({ pool }) => pool),
        ([pool, group]) =>
          this.runtime.invalidator.entries(
            pool,
            group.map(({ key }) => key),
          ),
      ),
    );
    return results.find(({ status }) => status === 'queued') ?? { status: 'applied' };
  }

  /** Resolves once no invalidation is queued. */
  whenDelivered(): Promise<void> {
    return this.runtime.fleet.whenDelivered();
  }
}

async function unlessDown<T, Fallback>(call: Promise<T> | undefined, fallback: Fallback): Promise<T | Fallback> {
  try {
    return (await call) ?? fallback;
  } catch (error) {
    if (hasCode(error, 'UNREACHABLE')) return fallback;
    throw error;
  }
}

const byCache = new WeakMap<Cache, Internals>();

export function registerInternals(cache: Cache, runtime: Runtime): void {
  byCache.set(cache, new Internals(runtime));
}

export function internalsOf(cache: Cache): Internals {
  const internals = byCache.get(cache);
  if (internals) return internals;
  throw new MemleaseError('INVALID_OPTION', 'expected a cache made by createCache()');
}
