import type { Values } from '../analysis/cover.js';

/** Where the database is now. */
export interface Probe {
  server: string;
  database: string;
  /** Its clock, in milliseconds since 1970. */
  time: number;
  /** A log position at or after every commit so far. Absent when the server does not tell. */
  position?: bigint;
  /** Why this server cannot be cached from. */
  refusal?: string;
}

/** What a connection's state adds to the meaning of a query. */
export interface SessionFacts {
  server: string;
  searchPath: string[];
  /** The role and settings. */
  settings: string;
  /** Why this connection cannot be cached from. */
  refusal?: string;
}

/** What the caching core needs of a driver's pool. */
export interface Driver<Connection> {
  readonly isEnded: boolean;
  /** Checks a connection out for the length of `work`. */
  borrow<Result>(work: (connection: Connection) => Promise<Result>): Promise<Result>;
  /** Nothing is in flight, and no transaction is open. */
  isIdle(connection: Connection): boolean;
  probe(connection: Connection): Promise<Probe>;
  readSession(connection: Connection): Promise<SessionFacts>;
}

/** One call of the application's, with its parameters already copied. */
export interface Request<Connection, Result> {
  text: string;
  values: Values;
  /** What tells this call from others with the same text. Safe to append to a key. */
  key: string;
  /** Why these values keep it from being cached. */
  refusal?: string;
  /** Runs it as the driver would, on this connection or on any of the pool's. */
  direct(connection?: Connection): Promise<Result>;
  /** Runs it and gives the result as the database sent it. */
  fetch(connection: Connection): Promise<string | Buffer>;
  /** Lets the driver parse a fetched result, with this call's own options. */
  revive(raw: string | Buffer, connection: Connection): Result;
}
