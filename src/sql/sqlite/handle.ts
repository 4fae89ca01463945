/** The part of better-sqlite3's interface that we use. libsql and `node:sqlite` have it too. */
export interface SqliteDatabase {
  // biome-ignore lint/suspicious/noExplicitAny: each driver has a statement type of its own
  prepare(sql: string): any;
  exec(sql: string): unknown;
}

// biome-ignore lint/suspicious/noExplicitAny: rows of our own queries
export type Row = Record<string, any>;

export function inTransaction(database: SqliteDatabase): boolean {
  const { inTransaction, isTransaction } = database as { inTransaction?: boolean; isTransaction?: boolean };
  return inTransaction ?? isTransaction ?? true;
}

export function isOpen(database: SqliteDatabase): boolean {
  const { isOpen, open } = database as { isOpen?: boolean; open?: unknown };
  return isOpen ?? open !== false;
}

export function quoteName(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

export function quoteText(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}
