import { isPlainObject } from '../../core/keys.js';
import type { Values } from '../analysis/cover.js';
import type { Plan } from '../analysis/plan.js';
import type { Namespace, ParsedQuery, Planner } from '../analysis/planner.js';
import type { QuerySettings } from '../options.js';
import { valueKey } from '../value-key.js';
import { inTransaction, type SqliteDatabase } from './handle.js';
import type { Cursor, SqliteLog } from './log.js';
import type { LocalResults } from './results.js';

/** Decides, for each read of one connection, between its cached results and the database. */
export class SqliteQueryCache {
  readonly counts = { hits: 0, misses: 0, bypasses: 0 };
  readonly #database: SqliteDatabase;
  readonly #log: SqliteLog;
  readonly #planner: Planner;
  readonly #results: LocalResults;
  #cursor: Cursor | undefined;
  #namespace: Namespace | undefined;

  constructor(database: SqliteDatabase, log: SqliteLog, planner: Planner, results: LocalResults) {
    this.#database = database;
    this.#log = log;
    this.#planner = planner;
    this.#results = results;
  }

  /**
   * `shape` stands for all that is not in the text or the arguments: the method, and the statement's modes.
   * A change that lands after the log is drained is in the log at the next read, so a fill cannot stay stale.
   */
  read(query: ParsedQuery, shape: string, args: unknown[], settings: QuerySettings, direct: () => unknown): unknown {
    const values = valuesOf(args);
    const suffix = valueKey(Array.isArray(values) ? values : Object.entries(values).flat());
    const plan = suffix !== undefined && (query.enabled ?? settings.enabled) ? this.plan(query) : undefined;
    if (!plan || plan.refusal) {
      this.counts.bypasses++;
      return direct();
    }
    const key = `${query.serial} ${shape} ${Array.isArray(values) ? '' : 'named'}${suffix}`;
    const hit = this.#results.get(key);
    this.counts[hit ? 'hits' : 'misses']++;
    if (hit) return hit.value;
    const value = direct();
    this.#results.set(key, value, plan.tags(values), settings.ttlMs);
    return value;
  }

  /** Undefined inside a transaction, or when the log cannot be read. */
  plan(query: ParsedQuery): Plan | undefined {
    const namespace = this.drain();
    return namespace && this.#planner.plan(query, namespace);
  }

  /** Drops the results that the log's new entries could have changed. */
  drain(): Namespace | undefined {
    if (inTransaction(this.#database)) return undefined;
    try {
      const end = this.#log.end();
      if (this.#namespace !== this.#log.namespace) this.#results.clear();
      else if (end.id !== this.#cursor?.id) this.#results.drop(this.#log.changes(this.#cursor, end).tags());
      this.#cursor = end;
      this.#namespace = this.#log.namespace;
      return this.#namespace;
    } catch {
      // The query itself will meet the same lock or fault, and report it in the driver's way.
      return undefined;
    }
  }

  /** Something on this connection, such as a pragma, may have changed what queries give. */
  clear(): void {
    this.#results.clear();
  }
}

/** Drivers take values one by one, in one array, or by name in one object. */
function valuesOf(args: unknown[]): Values {
  const [only] = args;
  return args.length === 1 && (Array.isArray(only) || isPlainObject(only)) ? only : args;
}
