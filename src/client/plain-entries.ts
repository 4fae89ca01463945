import { groupBy } from '../core/group.js';
import { TickBatch } from '../core/tick-batch.js';
import { EPOCH_KEY } from '../core/token.js';
import type { Server } from '../routing/server.js';
import { MAX_RECORD_BYTES } from '../stores/store.js';
import { type KeySpace, lifetimeMs, ONE_OFF_OPTIONS, parsePolicy } from './definition.js';
import { Entry, encodeEntry, Kind, Verdict } from './entry.js';
import { ifUnreachable } from './notes.js';
import type { Runtime } from './runtime.js';
import { tokenAt } from './tokens.js';
import { decodeValue, encodeValue } from './value-codec.js';

/** A value that is set with no TTL lives as long as any entry can. */
const POLICY = parsePolicy({ ttl: '1825d' }, ONE_OFF_OPTIONS, 'set');

/**
 * Plain get and set, for interfaces that have no loader. With no lease, a slow caller's set can undo an invalidation.
 * Invalidations themselves are as safe as any.
 */
export class PlainEntries {
  readonly #runtime: Runtime;
  readonly #space: KeySpace;
  readonly #lookups: TickBatch<string, Map<string, Entry>>;

  constructor(runtime: Runtime, space: KeySpace) {
    this.#runtime = runtime;
    this.#space = space;
    this.#lookups = new TickBatch(runtime.clock, async (keys) => {
      const found = new Map<string, Entry>();
      await this.#lookUp([...new Set(keys)], found);
      return found;
    });
  }

  async getMany(keys: readonly string[]): Promise<unknown[]> {
    this.#runtime.checkOpen();
    const found = await this.#lookups.add(keys);
    return keys.map((key) => {
      const entry = found.get(key);
      if (entry) this.#space.tally.hit(key, entry.end - entry.start, 1);
      else this.#space.tally.counts.misses++;
      return entry && decodeValue(entry.bytes, entry.valueStart, entry.end);
    });
  }

  /** False if the value was not stored. The key's old value is then gone, or queued to go. */
  async set(key: string, value: unknown, ttlMs: number = POLICY.ttlMs): Promise<boolean> {
    this.#runtime.checkOpen();
    const { pool, name } = this.#space;
    const encoded = Buffer.concat(encodeValue(value, name));
    const server = pool.readFrom(key, true);
    // Copies in the gutter, other replicas and other clusters would outlive this write.
    const others = pool.invalidateAt(key).filter((other) => other !== server);
    await Promise.all(others.map((other) => other.invalidate([key])));
    if (!server) return false;
    const stored = await this.#put(server, key, encoded, Math.min(ttlMs, POLICY.ttlMs)).catch(ifUnreachable(false));
    if (!stored) await server.invalidate([key]);
    return stored;
  }

  async #put(server: Server, key: string, encoded: Buffer, askedMs: number): Promise<boolean> {
    const { pool, generationKey, tally } = this.#space;
    const [stamp] = await this.#runtime.tokens.take(
      [{ pool, key: generationKey, hash: 0, server }],
      lifetimeMs(POLICY),
    );
    const ttlMs = Math.ceil(pool.limitTtl(server, askedMs));
    if (stamp <= 0 || ttlMs <= 0) return false;
    const storedAt = this.#runtime.clock.wallTime();
    const end = storedAt + ttlMs;
    const header = { kind: Kind.Value, stamp, version: POLICY.version, storedAt, freshUntil: end, staleUntil: end };
    const record = encodeEntry(header, [], [encoded]);
    if (record.length > MAX_RECORD_BYTES) return false;
    await server.call((store) => store.put([{ key, record, ttlMs }]));
    tally.stored(key, record.length);
    return true;
  }

  async #lookUp(keys: string[], found: Map<string, Entry>): Promise<void> {
    const { pool, generationKey } = this.#space;
    const lookUpOn = async ([server, group]: [Server | undefined, string[]]): Promise<void> => {
      if (!server) return;
      const reading = server.call((store) => store.read([...group, generationKey, EPOCH_KEY]));
      const records = await reading.catch(ifUnreachable(undefined));
      if (!records) return this.#lookUp(group, found);
      const stamp = tokenAt(records, group.length, group.length + 1);
      const now = this.#runtime.clock.wallTime();
      group.forEach((key, index) => {
        const entry = new Entry(records.bytes, records.starts[index], records.ends[index]);
        if (entry.start >= 0 && entry.judge(POLICY, stamp, now) === Verdict.Fresh) found.set(key, entry);
      });
    };
    await Promise.all(
      Array.from(
        groupBy(keys, (key) => pool.readFrom(key, true)),
        lookUpOn,
      ),
    );
  }
}
