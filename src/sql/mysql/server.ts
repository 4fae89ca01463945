/** In the application's database: heartbeats with the tailer's position, chosen columns, and keys named on commit. */
export const CONTROL_TABLE = 'memlease';
export const ROW = { heartbeat: 'heartbeat:', column: 'column:', named: 'named:' };

/** Names this database on this server, and not on its replicas. */
export const SERVER_IDENTITY = "CONCAT_WS(' ', @@hostname, @@port, @@server_id, @@datadir, DATABASE())";

/** Counted in UTC, since local time is ambiguous when the clocks go back. */
export const CLOCK_MS = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1000";

/** MariaDB's last commit that other connections can see. SHOW MASTER STATUS is ahead of it. MySQL gives no rows. */
const VISIBLE_POSITION = "SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'";

const OFFSET_BITS = 40n;

export type Rows = Record<string, string>[];
export type Query = (sql: string, values?: unknown[]) => Promise<Rows>;

/** A file and an offset as one number that grows along the log. */
export function positionOf(file: string, offset: number | string): bigint {
  return (BigInt(file.slice(file.lastIndexOf('.') + 1)) << OFFSET_BITS) + BigInt(offset);
}

export function offsetOf(position: bigint): number {
  return Number(BigInt.asUintN(Number(OFFSET_BITS), position));
}

/** The rows of SHOW STATUS or SHOW VARIABLES, by lower-case name. */
export function variablesOf(rows: Rows): Record<string, string | undefined> {
  return Object.fromEntries(rows.map((row) => [row.Variable_name.toLowerCase(), row.Value]));
}

export async function visiblePosition(query: Query): Promise<bigint | undefined> {
  const { binlog_snapshot_file: file, binlog_snapshot_position: offset } = variablesOf(await query(VISIBLE_POSITION));
  return file && offset ? positionOf(file, offset) : undefined;
}

export interface Heartbeat {
  runId: string;
  databaseTime: number;
  /** On the tailer's clock, from before it was sent. */
  wallTime: number;
  /** Where the tailer would resume. */
  checkpoint: bigint | undefined;
}

/** A heartbeat row holds those fields in that order, separated by spaces. */
export function parseHeartbeat(content: string): Heartbeat {
  const [runId, databaseTime, wallTime, checkpoint] = content.split(' ');
  return {
    runId,
    databaseTime: Number(databaseTime),
    wallTime: Number(wallTime),
    checkpoint: checkpoint ? BigInt(checkpoint) : undefined,
  };
}
