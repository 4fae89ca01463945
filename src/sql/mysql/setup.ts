import mysql from 'mysql2';
import { MemleaseError } from '../../core/errors.js';
import { digest } from '../bulletin.js';
import { FORMAT_MARK } from '../format.js';
import type { SetupOptions } from '../tail/commit-log.js';
import { checkTableFormat } from './checks.js';
import { connectControl } from './control.js';
import { CONTROL_TABLE, type Query, ROW } from './server.js';

const CREATE = `CREATE TABLE IF NOT EXISTS \`${CONTROL_TABLE}\` (
  id VARCHAR(64) CHARACTER SET ascii PRIMARY KEY, content LONGTEXT CHARACTER SET utf8mb4 NOT NULL
) ENGINE = InnoDB COMMENT = '${FORMAT_MARK}'`;

/** Adds one table and touches no other. The server's settings are the operator's to change: the tailer names them. */
export async function setUp({ url, columns = [], undo, dryRun }: SetupOptions): Promise<string[]> {
  const { query, close } = await connectControl(url);
  try {
    await checkTableFormat(query);
    const statements = [undo ? `DROP TABLE IF EXISTS \`${CONTROL_TABLE}\`` : CREATE];
    for (const column of columns) statements.push(await choose(query, column));
    if (!dryRun) for (const statement of statements) await query(statement);
    return statements;
  } finally {
    close();
  }
}

async function choose(query: Query, written: string): Promise<string> {
  const [found] = await query(
    `SELECT TABLE_NAME AS name, COLUMN_NAME AS field FROM information_schema.COLUMNS
      WHERE TABLE_SCHEMA = DATABASE() AND CONCAT(TABLE_NAME, '.', COLUMN_NAME) = ?`,
    [written],
  );
  if (!found) throw new MemleaseError('INVALID_OPTION', `there is no column ${written}; write it as table.column`);
  const column = [found.name, found.field];
  const values = [CONTROL_TABLE, ROW.column + digest(column), JSON.stringify(column)];
  return mysql.format('INSERT IGNORE INTO ?? (id, content) VALUES (?, ?)', values);
}
