import type { Column, Relation } from './catalog.js';

// Readers and the tailer both name tags here. Two things that get the same name only cost each other a miss.

/** Carried by every result. Dropped on DDL, on a change of roles and after a gap in the log. */
export function databaseTag(database: string): string {
  return `sql:${database}`;
}

/** Carried by families that depend on the database. Readers drop it when the heartbeats stop. */
export function heartbeatTag(database: string): string {
  return `sql:${database}:heartbeat`;
}

/** Carried by results that depend on a whole table, and dropped on any change to it. */
export function tableTag(database: string, { schema, name }: Relation): string {
  return `sql:${database}:${schema}.${name}`;
}

/** Carried beside row tags. Dropped when a table changed and we cannot say in which rows. */
export function allRowsTag(table: string): string {
  return `${table}:rows`;
}

/** Stands for the rows of `table`, a table tag, that hold this canonical value. */
export function rowTag(table: string, column: Column, value: string): string {
  return `${table}:${column.name}/${value}`;
}
