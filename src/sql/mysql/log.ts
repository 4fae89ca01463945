import { randomInt, randomUUID } from 'node:crypto';
import ZongJi from '@vlasky/zongji';
import { digest } from '../bulletin.js';
import type { CatalogData } from '../catalog.js';
import { misconfigured } from '../peers.js';
import type { CommitLog, LogOptions, Sink } from '../tail/commit-log.js';
import { type BinlogEvent, BinlogReader } from './binlog.js';
import { readCatalog } from './catalog.js';
import { checkPrivileges, checkSettings, checkTableFormat, type ServerFacts } from './checks.js';
import { type Control, connectControl, connectionOptions } from './control.js';
import {
  CLOCK_MS,
  CONTROL_TABLE,
  offsetOf,
  parseHeartbeat,
  positionOf,
  ROW,
  SERVER_IDENTITY,
  visiblePosition,
} from './server.js';

const LOG_UNREADABLE = 1236;
const MAX_PENDING_MARKS = 1000;

interface Place {
  file: string;
  position: bigint;
}

/** The binary log of MariaDB or MySQL, read as a replica would. */
export class MysqlLog implements CommitLog {
  readonly #options: LogOptions;
  /** Two connections, so that neither a heartbeat nor an inspection holds up the checks of visibility. */
  #controls: Control[] = [];
  #facts!: ServerFacts;
  #stream: ZongJi | undefined;
  #reader!: BinlogReader;
  #sink!: Sink;
  #rowId = '';
  #runId = '';
  #checkpoint: bigint | undefined;
  /** The checkpoint leads to events that are gone or cannot be read. */
  #isLost = false;
  /** On a server that we may not write to, a heartbeat is the end of the log at a known time. */
  #marks: { position: bigint; heartbeat: number }[] = [];

  constructor(options: LogOptions) {
    this.#options = options;
  }

  get #main(): Control {
    return this.#controls[0];
  }

  get #side(): Control {
    return this.#controls[1];
  }

  async open(): Promise<string> {
    while (this.#controls.length < 2) this.#controls.push(await connectControl(this.#options.url));
    this.#facts = await checkSettings(this.#main.query);
    await checkPrivileges(this.#main.query, this.#facts);
    const [{ server }] = await this.#main.query(`SELECT ${SERVER_IDENTITY} AS server`);
    this.#rowId = ROW.heartbeat + digest(server, this.#options.name ?? '');
    // DDL is logged before it lets go of its table. information_schema waits for that table, but on a connection
    // that holds any lock it silently leaves the table out. So the catalogue's connection must not take this one.
    const [{ locked }] = await this.#side.query('SELECT GET_LOCK(?, 1) AS locked', [`memlease ${this.#rowId}`]);
    if (!locked) throw new Error('another tailer of this name is running');
    return server;
  }

  /** Gives the server's start time: a restart may have been a restore, or a crash that cut the log short. */
  async inspect(): Promise<string> {
    const { readOnly } = await checkSettings(this.#side.query);
    if (readOnly !== this.#facts.readOnly) throw new Error('the server has changed between primary and replica');
    const schema = this.#facts.isMariaDb ? 'information_schema' : 'performance_schema';
    const [{ started }] = await this.#side.query(
      `SELECT UNIX_TIMESTAMP() - VARIABLE_VALUE AS started FROM ${schema}.global_status WHERE VARIABLE_NAME = 'Uptime'`,
    );
    return String(started);
  }

  async readCatalog(): Promise<CatalogData> {
    await checkTableFormat(this.#main.query);
    return readCatalog(this.#main.query);
  }

  async start(sink: Sink, published: bigint | undefined): Promise<{ continuous: boolean }> {
    const [saved] = await this.#main.query('SELECT content FROM ?? WHERE id = ?', [CONTROL_TABLE, this.#rowId]);
    const { readOnly } = this.#facts;
    this.#checkpoint = (saved && !readOnly ? parseHeartbeat(saved.content).checkpoint : undefined) ?? published;
    const resumed = this.#isLost ? undefined : await this.#placeOf(this.#checkpoint);
    const { file, position } = resumed ?? (await this.#end());
    const continuous = !!resumed && !!(await this.#placeOf(published)) && position <= (published as bigint);
    if (!resumed) this.#checkpoint = undefined;
    this.#runId = randomUUID();
    this.#sink = sink;
    this.#marks = [];
    this.#reader = new BinlogReader(sink, readOnly ? undefined : this.#runId, file, position);
    this.#stream = new ZongJi(connectionOptions(this.#options.url) as never);
    this.#stream.on('binlog', (event) => this.#onEvent(event)).on('error', (error) => this.#onError(error));
    // The server drops an older replica with the same id.
    this.#stream.start({ serverId: randomInt(2 ** 30, 2 ** 31), filename: file, position: offsetOf(position) });
    return { continuous };
  }

  async sendHeartbeat(): Promise<void> {
    const { query } = this.#side;
    if (this.#facts.readOnly) {
      const [{ time }] = await query(`SELECT ${CLOCK_MS} AS time`);
      const { position } = await this.#end();
      if (this.#marks.length < MAX_PENDING_MARKS) this.#marks.push({ position, heartbeat: Number(time) });
      this.#passMarks();
      return;
    }
    const content = `CONCAT_WS(' ', ?, ${CLOCK_MS}, ?, ?)`;
    const values = [this.#runId, Date.now(), this.#checkpoint?.toString() ?? null];
    const upsert = `INSERT INTO ?? (id, content) VALUES (?, ${content}) ON DUPLICATE KEY UPDATE content = ${content}`;
    await query(upsert, [CONTROL_TABLE, this.#rowId, ...values, ...values]);
  }

  async isVisible(ids: (string | number)[], position: bigint): Promise<boolean> {
    const { query } = this.#main;
    if (this.#facts.isMariaDb) return ((await visiblePosition(query)) ?? 0n) >= position;
    const [{ visible }] = await query('SELECT GTID_SUBSET(?, @@GLOBAL.gtid_executed) AS visible', [ids.join()]);
    return Number(visible) === 1;
  }

  acknowledge(position: bigint): void {
    this.#checkpoint = this.#reader.resumePoint(position);
    this.#isLost = false;
  }

  setPaused(paused: boolean): void {
    (this.#stream as BinlogEvent)?.connection?.stream[paused ? 'pause' : 'resume']();
  }

  async close(): Promise<void> {
    this.#stream?.stop();
    this.#stream = undefined;
    for (const control of this.#controls.splice(0)) control.close();
  }

  #onEvent(event: BinlogEvent): void {
    try {
      this.#reader.read(event);
      this.#passMarks();
    } catch (error) {
      this.#onError(error as Error);
    }
  }

  /** An error without a code comes from decoding, and would come again at the same place. */
  #onError(error: NodeJS.ErrnoException): void {
    this.#isLost ||= error.errno === LOG_UNREADABLE || error.code === undefined;
    // Whatever follows in the same read would be delivered over the hole.
    this.#stream?.removeAllListeners('binlog');
    this.#sink.fail(error);
  }

  #passMarks(): void {
    while (this.#marks.length > 0 && this.#marks[0].position <= this.#reader.position) {
      const { heartbeat } = this.#marks.shift() as { heartbeat: number };
      // The empty id makes the tailer check that the log up to here is visible.
      this.#sink.commit({ position: this.#reader.position, heartbeat, id: '' });
    }
  }

  async #placeOf(position: bigint | undefined): Promise<Place | undefined> {
    if (position === undefined) return undefined;
    const logs = await this.#main.query('SHOW BINARY LOGS');
    const log = logs.find(
      ({ Log_name: name, File_size: size }) => positionOf(name, 4) <= position && position <= positionOf(name, size),
    );
    return log && { file: log.Log_name, position };
  }

  async #end(): Promise<Place> {
    // MySQL 8.2 renamed the statement.
    const { query } = this.#main;
    const [status] = await query('SHOW MASTER STATUS').catch(() => query('SHOW BINARY LOG STATUS'));
    const [{ db }] = await query('SELECT DATABASE() AS db');
    const [only, ignored] = [status.Binlog_Do_DB, status.Binlog_Ignore_DB].map((list) =>
      list.split(',').filter(Boolean),
    );
    if (ignored.includes(db) || (only.length > 0 && !only.includes(db))) {
      throw misconfigured(
        `the binary log leaves out ${db}`,
        'start the server without binlog-do-db and binlog-ignore-db',
      );
    }
    return { file: status.File, position: positionOf(status.File, status.Position) };
  }
}
