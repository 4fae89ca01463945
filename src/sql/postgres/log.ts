import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import pg from 'pg';
import type { CatalogData } from '../catalog.js';
import type { CommitLog, LogOptions, Sink } from '../tail/commit-log.js';
import { readCatalog } from './catalog.js';
import { grantReplication, inspect } from './checks.js';
import { MESSAGE, PgoutputReader } from './pgoutput.js';
import { CLOCK_MS, clientConfig, explained, PUBLICATION, SERVER_IDENTITY, slotName } from './server.js';

/** The frames of the streaming replication protocol. */
const enum Frame {
  Data = 0x77,
  Keepalive = 0x6b,
  Status = 0x72,
  DataStart = 25,
  KeepalivePosition = 1,
  KeepaliveWantsReply = 17,
}

const enum Status {
  Written = 1,
  Flushed = 9,
  Applied = 17,
  Length = 34,
}

const SLOT = `
  SELECT (confirmed_flush_lsn - '0/0')::text AS confirmed, active_pid AS holder,
    wal_status IS DISTINCT FROM 'lost' AND restart_lsn IS NOT NULL AS usable
  FROM pg_replication_slots WHERE slot_name = $1`;
/** The slot is older than the publication, which was dropped and made again. */
const UNDEFINED_OBJECT = '42704';

type Wire = pg.Connection & { sendCopyFromChunk(chunk: Buffer): void };

/** PostgreSQL's log, read through a logical replication slot. */
export class PostgresLog implements CommitLog {
  readonly #options: LogOptions;
  #control!: pg.Pool;
  #replication: pg.Client | undefined;
  #slot = '';
  #role = '';
  #runId = '';
  #acknowledged = 0n;
  #slotIsBroken = false;

  constructor(options: LogOptions) {
    this.#options = options;
  }

  async open(): Promise<string> {
    // A heartbeat must be flushed to be streamed at once, but need not wait for a standby.
    const onConnect = (client: pg.ClientBase): Promise<unknown> =>
      client.query('SET search_path = pg_catalog; SET synchronous_commit = local; SET jit = off');
    const config = { ...clientConfig(this.#options.url), max: 2, idleTimeoutMillis: 0, onConnect };
    this.#control = new pg.Pool(config).on('error', () => {});
    const { rows } = await this.#explaining(
      this.#control.query(`SELECT ${SERVER_IDENTITY} AS server, current_user AS role, oid,
        current_setting('max_slot_wal_keep_size') AS cap FROM pg_database WHERE datname = current_database()`),
    );
    const [{ server, role, oid, cap }] = rows;
    if (cap === '-1' && !this.#slot) {
      const fix = "ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf();";
      this.#options.warn?.(`while the tailer is stopped, its slot keeps WAL without limit. To cap it: ${fix}`);
    }
    this.#role = role;
    this.#slot = slotName(oid, this.#options.name);
    return server;
  }

  inspect(): Promise<string> {
    return this.#explaining(inspect(this.#control));
  }

  readCatalog(): Promise<CatalogData> {
    return this.#explaining(readCatalog(this.#control));
  }

  async start(sink: Sink, published: bigint | undefined): Promise<{ continuous: boolean }> {
    const confirmed = await this.#explaining(this.#prepareSlot());
    this.#runId = randomUUID();
    this.#acknowledged = 0n;
    const config = { ...clientConfig(this.#options.url), replication: 'database' };
    const client = new pg.Client(config).on('error', (error) => sink.fail(error));
    this.#replication = client;
    await this.#explaining(client.connect());
    const reader = new PgoutputReader(sink, this.#runId);
    client.connection.on('copyData', ({ chunk }: { chunk: Buffer }) => this.#onFrame(chunk, reader, sink));
    const started = once(client.connection, 'replicationStart');
    const options = `proto_version '1', publication_names '${PUBLICATION}', messages 'true'`;
    client.query(`START_REPLICATION SLOT ${pg.escapeIdentifier(this.#slot)} LOGICAL 0/0 (${options})`).then(
      () => sink.fail(new Error('the server ended the stream')),
      (error) => {
        this.#slotIsBroken = error.code === UNDEFINED_OBJECT;
        sink.fail(error);
      },
    );
    await started;
    return { continuous: confirmed !== undefined && published !== undefined && confirmed <= published };
  }

  async sendHeartbeat(): Promise<void> {
    this.#sendStatus();
    const emit = `SELECT pg_logical_emit_message(true, $1, $2 || ${CLOCK_MS}::text)`;
    await this.#control.query(emit, [MESSAGE.heartbeat, this.#runId]);
  }

  /** WAL positions pass too early, and so does the list of running transactions alone. */
  async isVisible(ids: (string | number)[]): Promise<boolean> {
    const { rows } = await this.#control.query({
      name: 'snapshot',
      text: 'SELECT pg_current_snapshot()::text AS snapshot',
    });
    return isInSnapshot(ids as number[], rows[0].snapshot);
  }

  acknowledge(position: bigint): void {
    this.#acknowledged = position;
  }

  setPaused(paused: boolean): void {
    this.#replication?.connection.stream[paused ? 'pause' : 'resume']();
  }

  async close(): Promise<void> {
    this.#sendStatus();
    this.#replication?.connection.stream.destroy();
    this.#replication = undefined;
    // Not awaited: a connection that has gone silent would hold up the next attempt.
    this.#control.end().catch(() => {});
  }

  /** Gives the position that the slot resumes from, or undefined when it had to be made. */
  async #prepareSlot(): Promise<bigint | undefined> {
    const [slot] = (await this.#control.query(SLOT, [this.#slot])).rows;
    if (slot?.holder) throw new Error(`another tailer (backend ${slot.holder}) holds the slot ${this.#slot}`);
    if (slot?.usable && !this.#slotIsBroken) return BigInt(slot.confirmed);
    if (slot) await this.#control.query('SELECT pg_drop_replication_slot($1)', [this.#slot]);
    // This waits for the transactions that are under way.
    await this.#control.query("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", [this.#slot]);
    this.#slotIsBroken = false;
    return undefined;
  }

  #onFrame(frame: Buffer, reader: PgoutputReader, sink: Sink): void {
    if (frame[0] === Frame.Data) reader.read(frame.subarray(Frame.DataStart));
    if (frame[0] !== Frame.Keepalive) return;
    if (!reader.inTransaction) sink.commit({ position: frame.readBigUInt64BE(Frame.KeepalivePosition) });
    if (frame[Frame.KeepaliveWantsReply]) this.#sendStatus();
  }

  #sendStatus(): void {
    const status = Buffer.alloc(Status.Length);
    status[0] = Frame.Status;
    for (const field of [Status.Written, Status.Flushed, Status.Applied]) {
      status.writeBigUInt64BE(this.#acknowledged, field);
    }
    (this.#replication?.connection as Wire | undefined)?.sendCopyFromChunk(status);
  }

  #explaining<Result>(work: Promise<Result>): Promise<Result> {
    return work.catch((error) => Promise.reject(explained(error, grantReplication(this.#role))));
  }
}

/** The stream gives the low 32 bits of a transaction id, so ids are compared around that circle. */
export function isInSnapshot(ids: number[], snapshot: string): boolean {
  const [, next, running] = snapshot.split(':');
  const lowBits = (id: string): number => Number(BigInt.asUintN(32, BigInt(id)));
  const firstUnstarted = lowBits(next);
  const unfinished = new Set(running ? running.split(',').map(lowBits) : []);
  return ids.every((id) => ((id - firstUnstarted) | 0) < 0 && !unfinished.has(id));
}
