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

/** Prepares a query of one number. Three run before every hit, so rows come as arrays where the driver can do that. */
export function numberQuery(database: SqliteDatabase, sql: string): () => number {
  const statement = database.prepare(sql);
  if (!statement.raw) return () => Number(Object.values(statement.get())[0]);
  statement.raw();
  return () => Number(statement.get()[0]);
}
