import type { Connections } from '../reader/connections.js';
import type { Driver, Probe, SessionFacts } from '../reader/driver.js';
import { isPlainValue } from '../value-key.js';
import type { Command, Connection, Pool } from './internals.js';
import { CLOCK_MS, type Rows, SERVER_IDENTITY, variablesOf, visiblePosition } from './server.js';

const enum Status {
  InTransaction = 1,
  Autocommit = 2,
}

const RESULT_SETTINGS =
  `sql_mode time_zone system_time_zone character_set_client character_set_results collation_connection
  collation_database div_precision_increment group_concat_max_len sql_select_limit lc_time_names default_week_format
  max_sort_length sql_auto_is_null tx_isolation transaction_isolation old_mode default_regex_flags max_recursive_iterations
  cte_max_recursion_depth windowing_use_high_precision default_collation_for_utf8mb4 character_set_collations`.split(
    /\s+/,
  );
/** Under these the server reads a query otherwise than the parser does. */
const FOREIGN_MODE = /ANSI_QUOTES|NO_BACKSLASH_ESCAPES|HIGH_NOT_PRECEDENCE|ORACLE|MSSQL|PAD_CHAR_TO_FULL_LENGTH/;
const WATCHED_COMMANDS = new Set(['Query', 'Execute', 'ChangeUser', 'ResetConnection']);
/** The application's own options must not shape the answers to our queries. */
const PLAIN_ROWS = {
  rowsAsArray: false,
  nestTables: false,
  typeCast: (field: { string(encoding: string): unknown }) => field.string('utf8'),
};

/** A mysql2 pool, as the caching core sees it. */
export class MysqlDriver implements Driver<Connection> {
  readonly #pool: Pool;
  readonly #inFlight = new WeakMap<Connection, number>();
  /** While `query` is being called: its text before the values were written in, or null for a query of ours. */
  #template: string | null | undefined;

  constructor(pool: Pool) {
    this.#pool = pool;
  }

  get isEnded(): boolean {
    return this.#pool._closed;
  }

  watch(connections: Connections<Connection>): void {
    // A connection that goes straight from one caller to the next is released without being acquired again.
    for (const event of ['acquire', 'release'] as const) {
      this.#pool.on(event as 'acquire', (connection) => this.adopt(connection as Connection, connections));
    }
  }

  adopt(connection: Connection, connections: Connections<Connection>): void {
    if (!connections.acquired(connection)) return;
    const { addCommand, query, release } = connection;
    connection.addCommand = (command) => {
      if (WATCHED_COMMANDS.has(command.constructor.name)) this.#watchCommand(connection, command, connections);
      return addCommand.call(connection, command);
    };
    connection.query = ((...args: [string | Command, unknown]) => {
      if (this.#template === null) return Reflect.apply(query, connection, args);
      connections.overtake(connection);
      return this.#withTemplate(templateOf(...args), () => Reflect.apply(query, connection, args));
    }) as Connection['query'];
    connection.release = () => {
      connections.released(connection, inTransaction(connection));
      release.call(connection);
    };
    (connection as unknown as { stream: NodeJS.EventEmitter }).stream.once('close', () =>
      connections.closed(connection),
    );
  }

  async borrow<Result>(work: (connection: Connection) => Promise<Result>): Promise<Result> {
    const connection = await new Promise<Connection>((resolve, reject) => {
      this.#pool.getConnection((error, acquired) => (error ? reject(error) : resolve(acquired as Connection)));
    });
    try {
      return await work(connection);
    } finally {
      connection.release();
    }
  }

  isIdle(connection: Connection): boolean {
    return !connection._command && !inTransaction(connection);
  }

  async probe(connection: Connection): Promise<Probe> {
    const [{ server, db, time }] = await this.#rows(
      connection,
      `SELECT ${SERVER_IDENTITY} AS server, DATABASE() AS db, ${CLOCK_MS} AS time LIMIT 1`,
    );
    const position = await visiblePosition((sql) => this.#rows(connection, sql));
    return { server, database: db, time: Number(time), position };
  }

  async readSession(connection: Connection): Promise<SessionFacts> {
    const ask = (sql: string): Promise<Rows> => this.#rows(connection, sql);
    const [{ server, db, user, role }] = await ask(
      `SELECT ${SERVER_IDENTITY} AS server, DATABASE() AS db, CURRENT_USER() AS user, CURRENT_ROLE() AS role LIMIT 1`,
    );
    const settings = variablesOf(
      await ask(`SHOW SESSION VARIABLES WHERE Variable_name IN ('${RESULT_SETTINGS.join("', '")}')`),
    );
    const counts = variablesOf(await ask("SHOW SESSION STATUS LIKE 'Com\\_create\\_%table'"));
    // A temporary table hides the real one, and is listed nowhere. MySQL counts it with the other tables.
    const mayHaveTemporary = (counts.com_create_temporary_table ?? counts.com_create_table) !== '0';
    // The driver writes dates, and asks for metadata, by its own options.
    const { timezone, charsetNumber } = connection.config;
    const format = [timezone, charsetNumber, connection._mariadbExtendedMetadata];
    const refusal = mayHaveTemporary ? 'the connection may have temporary tables' : refusalOf(settings);
    return { server, searchPath: [db], settings: JSON.stringify([user, role, settings, format]), refusal };
  }

  #rows(connection: Connection, sql: string): Promise<Rows> {
    return new Promise((resolve, reject) => {
      const done = (error: unknown, rows: unknown): void => (error ? reject(error) : resolve(rows as Rows));
      this.#withTemplate(null, () => connection.query({ sql, ...PLAIN_ROWS }, done));
    });
  }

  #withTemplate<Result>(template: string | null | undefined, send: () => Result): Result {
    this.#template = template;
    try {
      return send();
    } finally {
      this.#template = undefined;
    }
  }

  #watchCommand(connection: Connection, command: Command, connections: Connections<Connection>): void {
    const text = this.#template;
    this.#template = undefined;
    if (text !== null) connections.sending(connection, text ?? command.sql ?? command.statement?.query);
    const count = (change: number): number => {
      const inFlight = (this.#inFlight.get(connection) ?? 0) + change;
      this.#inFlight.set(connection, inFlight);
      return inFlight;
    };
    count(1);
    command.prependOnceListener('end', () => {
      connections.finished(connection, inTransaction(connection));
      if (count(-1) === 0) connections.drained(connection, inTransaction(connection));
    });
  }
}

function inTransaction({ serverStatus }: Connection): boolean {
  return (serverStatus & (Status.InTransaction | Status.Autocommit)) !== Status.Autocommit;
}

/** The text of a call whose values are plain, and so cannot change what kind of statement it is. */
function templateOf(first: string | Command, second: unknown): string | undefined {
  const values = (typeof second === 'function' ? undefined : second) ?? (first as Command).values ?? [];
  if (!Array.isArray(values) || !values.every(isPlainValue)) return undefined;
  return typeof first === 'string' ? first : first.sql;
}

function refusalOf(settings: Record<string, string | undefined>): string | undefined {
  const mode = FOREIGN_MODE.exec(settings.sql_mode ?? '');
  if (mode) return `sql_mode holds ${mode[0]}`;
  if ((settings.transaction_isolation ?? settings.tx_isolation) === 'READ-UNCOMMITTED')
    return 'the connection reads uncommitted rows';
  if (settings.sql_auto_is_null !== 'OFF') return 'sql_auto_is_null is on';
  const isUnicode = settings.character_set_client === 'utf8mb4' && settings.collation_connection?.startsWith('utf8mb4');
  return isUnicode ? undefined : 'the connection does not use utf8mb4';
}
