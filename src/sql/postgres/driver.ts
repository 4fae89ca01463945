import type { FieldDef, Pool, PoolClient } from 'pg';
import type { Connections } from '../reader/connections.js';
import type { Driver, Probe, SessionFacts } from '../reader/driver.js';
import { CLOCK_MS, RESULT_SETTINGS, SERVER_IDENTITY } from './server.js';

export const AS_TEXT = { getTypeParser: (): ((text: string) => string) => String };

const PROBE = `SELECT ${SERVER_IDENTITY}, pg_catalog.current_database(), ${CLOCK_MS},
  CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_current_wal_insert_lsn() - '0/0' END`;

const SESSION = `SELECT ${SERVER_IDENTITY}, pg_catalog.to_json(pg_catalog.current_schemas(true)),
  ROW(current_user, session_user, ${RESULT_SETTINGS}), pg_catalog.current_setting('standard_conforming_strings'),
  pg_catalog.current_setting('client_encoding'), pg_catalog.pg_my_temp_schema() <> 0 AND EXISTS (
    SELECT FROM pg_catalog.pg_depend WHERE refclassid = 'pg_catalog.pg_namespace'::pg_catalog.regclass
      AND refobjid = pg_catalog.pg_my_temp_schema())`;

/** A `pg` pool, as the caching core sees it. */
export class PostgresDriver implements Driver<PoolClient> {
  /** The driver does not export the class of a result's fields. */
  Field!: new (
    ...described: unknown[]
  ) => FieldDef;
  readonly #pool: Pool;
  readonly #busy = new WeakSet<PoolClient>();

  constructor(pool: Pool) {
    this.#pool = pool;
  }

  get isEnded(): boolean {
    return this.#pool.ending;
  }

  watch(connections: Connections<PoolClient>): void {
    this.#pool.on('acquire', (client) => connections.acquired(client) && this.#watchClient(client, connections));
    this.#pool.on('release', (_error, client) => connections.released(client, client.getTransactionStatus() !== 'I'));
  }

  /** As `pool.query` does, it outlives an error on the client, and discards the client after any failure. */
  async borrow<Result>(work: (client: PoolClient) => Promise<Result>): Promise<Result> {
    const client = await this.#pool.connect();
    let failed = true;
    client.on('error', ignore);
    try {
      const result = await work(client);
      failed = false;
      return result;
    } finally {
      client.off('error', ignore).release(failed);
    }
  }

  isIdle(client: PoolClient): boolean {
    const isReady = (client as { readyForQuery?: boolean }).readyForQuery === true;
    return isReady && !this.#busy.has(client) && client.getTransactionStatus() === 'I';
  }

  async probe(client: PoolClient): Promise<Probe> {
    const [server, database, time, position] = await this.#row(client, PROBE);
    const probe = { server, database, time: Number(time) };
    return position === null
      ? { ...probe, refusal: 'this server is a standby' }
      : { ...probe, position: BigInt(position) };
  }

  async readSession(client: PoolClient): Promise<SessionFacts> {
    const [server, path, settings, plainStrings, encoding, hasTemporaryObjects] = await this.#row(client, SESSION);
    const searchPath = (JSON.parse(path) as string[]).filter((schema) => !schema.startsWith('pg_temp_'));
    const facts = { server, searchPath, settings };
    if (hasTemporaryObjects === 't') return { ...facts, refusal: 'the connection has temporary tables' };
    if (plainStrings !== 'on') return { ...facts, refusal: 'standard_conforming_strings is off' };
    return encoding === 'UTF8' ? facts : { ...facts, refusal: `client_encoding is ${encoding}` };
  }

  async #row(client: PoolClient, text: string): Promise<string[]> {
    const { rows, fields } = await client.query({ text, rowMode: 'array', types: AS_TEXT });
    this.Field = fields[0].constructor as typeof this.Field;
    return rows[0];
  }

  #watchClient(client: PoolClient, connections: Connections<PoolClient>): void {
    const query = client.query as (...args: unknown[]) => unknown;
    client.query = ((...args: [string | { text?: string } | undefined]) => {
      const text = typeof args[0] === 'string' ? args[0] : args[0]?.text;
      if (text !== PROBE && text !== SESSION) connections.sending(client, typeof text === 'string' ? text : undefined);
      this.#busy.add(client);
      return query.apply(client, args);
    }) as PoolClient['query'];
    client.connection.prependListener('readyForQuery', ({ status }) => connections.finished(client, status !== 'I'));
    client.once('end', () => connections.closed(client));
    client.on('drain', () => {
      this.#busy.delete(client);
      connections.drained(client, client.getTransactionStatus() !== 'I');
    });
  }
}

function ignore(): void {}
