import mysql from 'mysql2/promise';
import { messageOf } from '../../core/errors.js';
import { misconfigured } from '../peers.js';
import type { Query, Rows } from './server.js';

const FIXES: Record<string, string> = {
  ER_ACCESS_DENIED_ERROR: 'correct the user and password in the database URL',
  ER_ACCESS_DENIED_NO_PASSWORD_ERROR: 'correct the user and password in the database URL',
  ER_BAD_DB_ERROR: 'correct the name in the database URL',
  ER_DBACCESS_DENIED_ERROR: 'correct the name in the database URL, or GRANT SELECT on that database to this user',
  ER_TABLEACCESS_DENIED_ERROR: 'GRANT that privilege to this user',
  ER_NO_SUCH_TABLE: 'run memlease tail --database URL --setup',
};

export interface Control {
  query: Query;
  close(): void;
}

export function connectionOptions(url: string): mysql.ConnectionOptions {
  return { uri: url, dateStrings: true, enableKeepAlive: true };
}

/** A connection of the tailer's own. Errors that only the operator can cure say how. */
export async function connectControl(url: string): Promise<Control> {
  if (new URL(url).pathname.length <= 1) throw misconfigured('the URL names no database', 'end it with /name');
  const connection = await mysql.createConnection(connectionOptions(url)).catch(explain);
  connection.on('error', () => {});
  const query: Query = async (sql, values) => (await connection.query(sql, values).catch(explain))[0] as Rows;
  // The server's defaults may be anything.
  await query("SET autocommit = 1, sql_mode = '', time_zone = '+00:00'");
  return { query, close: () => connection.destroy() };
}

function explain(error: NodeJS.ErrnoException): never {
  const fix = FIXES[error.code ?? ''];
  throw fix ? misconfigured(messageOf(error), fix, error) : error;
}
