import { type CatalogData, type Column, foldCase, type Relation } from '../catalog.js';
import { checkFormat, FORMAT_MARK } from '../format.js';
import type { ValueKind } from '../values.js';
import { quoteName, quoteText, type Row, type SqliteDatabase } from './handle.js';

export const LOG = 'memlease_log';
export const CHOSEN = 'memlease_columns';
/** The log keeps this many changes, and named keys for twenty times as long. A reader further behind starts afresh. */
const LOG_LENGTH = 50_000;

/** The date and time functions are left out: they read the clock when any argument, even a stored one, says 'now'. */
const PURE_FUNCTIONS = `abs avg ceil ceiling char coalesce concat concat_ws count cume_dist dense_rank exp first_value
  floor format glob group_concat hex ifnull iif instr json json_array json_array_length json_each json_extract
  json_group_array json_group_object json_insert json_object json_patch json_quote json_remove json_replace json_set
  json_tree json_type json_valid lag last_value lead length like likely ln log log10 log2 lower ltrim max min mod
  nth_value ntile nullif octet_length percent_rank pi pow power printf quote rank replace round row_number rtrim sign
  sqrt string_agg substr substring sum total trim trunc typeof unhex unicode unlikely upper`.split(/\s+/);

// The format covers the text of the triggers too: releases that differed in it would keep replacing each other's.
const OWN_TABLES = [
  `CREATE TABLE IF NOT EXISTS main.${LOG} (/* ${FORMAT_MARK} */ id INTEGER PRIMARY KEY, relation TEXT, content TEXT)`,
  `CREATE TABLE IF NOT EXISTS main.${CHOSEN} (/* ${FORMAT_MARK} */ relation TEXT, field TEXT, PRIMARY KEY (relation, field))`,
];

const TRIM = `CREATE TRIGGER "memlease_trim" AFTER INSERT ON ${LOG} WHEN NEW.id % 1000 = 0 BEGIN
  DELETE FROM ${LOG} WHERE id <= NEW.id - ${LOG_LENGTH} AND (relation IS NOT NULL OR id <= NEW.id - ${20 * LOG_LENGTH}); END`;

/** An emptied log would count from 1 again, and a reader would take new entries for ones that it has seen. */
const KEEP_NEWEST = `CREATE TRIGGER "memlease_keep_newest" BEFORE DELETE ON ${LOG}
  WHEN OLD.id = (SELECT max(id) FROM ${LOG}) BEGIN SELECT RAISE(IGNORE); END`;

const BUILT_IN_COLLATIONS = ['binary', 'rtrim', 'nocase'];

export interface Schema {
  catalog: CatalogData;
  /** What would bring the log and its triggers up to date. Tables that need any of it are untracked. */
  repairs: string[];
}

export function readSchema(database: SqliteDatabase, name: string, userCode: string[]): Schema {
  const all = (sql: string): Row[] => database.prepare(sql).all();
  const objects = readObjects(database);
  const isInstalled = [LOG, CHOSEN].every((table) => objects.some((object) => object.name === table));
  const chosen = isInstalled ? all(`SELECT relation, field FROM main.${CHOSEN}`) : [];
  const temporary = new Set(all('SELECT tbl_name FROM temp.sqlite_master').map((row) => foldCase(row.tbl_name)));
  const kinds = new Map(all('PRAGMA main.table_list').map((row) => [row.name, row]));
  const triggers = objects.filter(({ type }) => type === 'trigger');
  const installed = new Map(triggers.filter(isOurs).map((trigger) => [trigger.sql as string, trigger.name as string]));
  const wanted = [TRIM, KEEP_NEWEST];
  const relations: Relation[] = [];
  for (const object of objects.filter(({ type }) => type === 'table' || type === 'view')) {
    const relation: Relation = { id: object.name, schema: 'main', name: object.name, columns: [] };
    relations.push(relation);
    if (object.type === 'view') relation.view = object.sql;
    else relation.untracked = whyUntracked(object, kinds.get(object.name)?.type, triggers);
    if (object.type === 'table' && !relation.untracked) {
      const table = new Table(all, object, chosen);
      const needed = table.triggers(Number(kinds.get(object.name)?.wr) === 0);
      relation.columns = table.columns;
      wanted.push(...needed);
      if (!isInstalled || !needed.every((sql) => installed.has(sql))) relation.untracked = 'has no triggers yet';
    }
    if (temporary.delete(foldCase(object.name))) relation.untracked = 'is hidden or changed by a temporary object';
  }
  for (const table of temporary)
    relations.push({ id: table, schema: 'main', name: table, columns: [], untracked: 'is temporary' });
  const kept = new Set(wanted);
  const repairs = [
    ...(isInstalled ? [] : OWN_TABLES),
    ...[...installed].filter(([sql]) => !kept.has(sql)).map(([, trigger]) => dropTrigger(trigger)),
    ...wanted.filter((sql) => !installed.has(sql)).map((sql) => sql.replace('TRIGGER ', 'TRIGGER main.')),
  ];
  return {
    catalog: { database: name, ignoresCase: true, relations, pureFunctions: PURE_FUNCTIONS, userCode },
    repairs,
  };
}

export function removalStatements(database: SqliteDatabase): string[] {
  const triggers = readObjects(database).filter(({ type }) => type === 'trigger');
  return [
    ...triggers.filter(isOurs).map(({ name }) => dropTrigger(name)),
    ...[LOG, CHOSEN].map((table) => `DROP TABLE IF EXISTS main.${table}`),
  ];
}

/** Everything in the database, once our own tables are known to be in this release's format. */
function readObjects(database: SqliteDatabase): Row[] {
  const objects: Row[] = database
    .prepare('SELECT type, name, tbl_name, sql FROM main.sqlite_master ORDER BY name')
    .all();
  for (const { name, sql } of objects) if (name === LOG || name === CHOSEN) checkFormat(`the table ${name}`, sql);
  return objects;
}

function isOurs({ name }: Row): boolean {
  return name.startsWith('memlease_');
}

function dropTrigger(name: string): string {
  return `DROP TRIGGER main.${quoteName(name)}`;
}

function whyUntracked(table: Row, kind: string, triggers: Row[]): string | undefined {
  if (/^(sqlite|memlease)_/i.test(table.name)) return 'is a system table';
  if (kind !== 'table') return `is a ${kind} table`;
  // These end a statement with its change made and our triggers not yet run.
  const stopsEarly = (trigger: Row): boolean => /\bRAISE\s*\(\s*(IGNORE|FAIL)/i.test(trigger.sql);
  const isOwn = (trigger: Row): boolean => foldCase(trigger.tbl_name) === foldCase(table.name);
  return triggers.some((trigger) => isOwn(trigger) && stopsEarly(trigger))
    ? 'has a trigger that uses RAISE(IGNORE) or RAISE(FAIL)'
    : undefined;
}

/** One table's tagged columns, and the triggers that log their values. */
class Table {
  readonly columns: Column[];
  readonly #all: (sql: string) => Row[];
  readonly #name: string;
  readonly #fields: Row[];

  constructor(all: (sql: string) => Row[], { name, sql }: Row, chosen: Row[]) {
    this.#all = all;
    this.#name = name;
    this.#fields = all(`PRAGMA main.table_xinfo(${quoteName(name)})`);
    const keys = all(`PRAGMA main.foreign_key_list(${quoteName(name)})`).map((key) => foldCase(key.from));
    keys.push(...chosen.filter(({ relation }) => relation === foldCase(name)).map(({ field }) => field));
    // No pragma gives a column's collation.
    const collations = [...sql.matchAll(/\bCOLLATE\b\W*(\w*)/gi)].map((match) => foldCase(match[1]));
    const isBuiltIn = collations.every((collation) => BUILT_IN_COLLATIONS.includes(collation));
    const textKind = isBuiltIn ? (collations.includes('nocase') ? 'folded' : 'text') : undefined;
    this.columns = this.#fields.map((field) => {
      const kind = Number(field.hidden) === 0 ? kindOf(field.type, textKind) : undefined;
      const primary = field.pk > 0;
      return {
        name: foldCase(field.name),
        kind,
        primary,
        tagged: !!kind && (primary || keys.includes(foldCase(field.name))),
      };
    });
  }

  triggers(hasRowid: boolean): string[] {
    const table = quoteName(this.#name);
    const log = `INSERT INTO ${LOG} (relation, content) SELECT ${quoteText(this.#name)},`;
    // REPLACE deletes the rows in its way without running delete triggers, so they are logged beforehand.
    const displaced = this.#conflicts(hasRowid).map((test) =>
      test ? `${log} ${this.#image('t')} FROM ${table} AS t WHERE ${test};` : `${log} NULL;`,
    );
    const bodies = {
      'AFTER INSERT': `${log} ${this.#image('NEW')};`,
      'AFTER UPDATE': `${log} ${this.#image('OLD')}; ${log} ${this.#image('NEW')};`,
      'AFTER DELETE': `${log} ${this.#image('OLD')};`,
      'BEFORE INSERT': displaced.join(' '),
      'BEFORE UPDATE': displaced.join(' '),
    };
    return Object.entries(bodies).map(([event, body]) => {
      const name = quoteName(`memlease_${event.toLowerCase().replace(' ', '_')}_${this.#name}`);
      return `CREATE TRIGGER ${name} ${event} ON ${table} BEGIN ${body} END`;
    });
  }

  /** JSON cannot hold a blob, and an error here would fail the application's write. */
  #image(row: string): string {
    const pairs = this.columns
      .filter(({ tagged }) => tagged)
      .map(({ name }) => {
        const value = `${row}.${quoteName(name)}`;
        return `${quoteText(name)}, CASE WHEN typeof(${value}) IN ('blob', 'real') THEN 0.5 ELSE ${value} END`;
      });
    return pairs.length > 60 ? 'NULL' : `json_object(${pairs.join(', ')})`;
  }

  /** For each uniqueness rule, how to find the row that the new one would displace, if that can be said cheaply. */
  #conflicts(hasRowid: boolean): (string | undefined)[] {
    const indexes = this.#all(`PRAGMA main.index_list(${quoteName(this.#name)})`).filter(
      (index) => Number(index.unique) === 1,
    );
    const rowid = ['rowid', '_rowid_', 'oid'].find((alias) => !this.columns.some(({ name }) => name === alias));
    const tests = indexes.map((index) => {
      const keys = this.#all(`PRAGMA main.index_xinfo(${quoteName(index.name)})`).filter(
        ({ key }) => Number(key) === 1,
      );
      const parts = keys.map((key) => this.#sameAsNew(key));
      return Number(index.partial) === 1 || parts.includes(undefined) ? undefined : parts.join(' AND ');
    });
    return hasRowid ? [rowid && `t.${rowid} = NEW.${rowid}`, ...tests] : tests;
  }

  #sameAsNew({ name, coll }: Row): string | undefined {
    const field = this.#fields.find((candidate) => candidate.name === name);
    // A trigger that named any other collation would fail every update by a writer that lacks it.
    if (!field || Number(field.hidden) !== 0 || !BUILT_IN_COLLATIONS.includes(foldCase(coll))) return undefined;
    const column = quoteName(name);
    // REPLACE turns a NULL that is not allowed into the default.
    const isDefaulted = Number(field.notnull) === 1 && /^(-?\d+|'[^']*')$/.test(field.dflt_value ?? '');
    return `t.${column} = ${isDefaulted ? `coalesce(NEW.${column}, ${field.dflt_value})` : `NEW.${column}`} COLLATE ${quoteName(coll)}`;
  }
}

/** By SQLite's rules of affinity. */
function kindOf(type: string, textKind: ValueKind | undefined): ValueKind | undefined {
  if (/int/i.test(type)) return 'integer';
  return /char|clob|text/i.test(type) ? textKind : undefined;
}
