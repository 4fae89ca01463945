import pg from 'pg';
// @ts-expect-error: the driver exports this file, without types
import utilities from 'pg/lib/utils.js';
import { isPlainObject } from '../../core/keys.js';
import { isPlainWrite, RELATIVE_TIME } from '../analysis/syntax.js';
import type { Request } from '../reader/driver.js';
import { snapshot, valueKey } from '../value-key.js';
import { AS_TEXT, type PostgresDriver } from './driver.js';

type Config = pg.QueryConfig & {
  rowMode?: 'array';
  binary?: boolean;
  rows?: number;
  portal?: string;
  submit?: unknown;
};
type Field = [string, number, number, number, number, number, string];

interface ResultBuilder extends pg.QueryResult {
  addFields(fields: pg.FieldDef[]): void;
  parseRow(row: (string | null)[]): pg.QueryResultRow;
}

const MAX_DIMENSIONS = 6;
const Result = pg.Result as unknown as new (rowMode: unknown, types: unknown) => ResultBuilder;
const prepareValue: (value: unknown) => string | Buffer | null = utilities.prepareValue;

/** A call of `query`. Results are cached as the text that the server sent, and parsed anew for each caller. */
export class PostgresRequest implements Request<pg.PoolClient, pg.QueryResult> {
  readonly text: string;
  readonly values: unknown[];
  readonly key: string;
  readonly refusal: string | undefined;
  readonly #pool: pg.Pool;
  readonly #driver: PostgresDriver;
  readonly #config: Config;
  readonly #prepared: unknown[];

  /** Undefined for a call that is left to the driver: a write, a cursor, a binary result, or one that it will refuse. */
  static of(pool: pg.Pool, driver: PostgresDriver, first: unknown, second: unknown): PostgresRequest | undefined {
    const config = (typeof first === 'string' ? { text: first } : first) as Config | undefined;
    if (typeof config?.text !== 'string' || config.submit || config.rows || config.portal) return undefined;
    if (isPlainWrite(config.text)) return undefined;
    // A query builder's object may keep its fields on its prototype, where a copy would lose them.
    if (!isPlainObject(config)) return PostgresRequest.of(pool, driver, flattened(config), second);
    const values = second || config.values || [];
    const isBinary = config.binary || (pool.options as Partial<Config>).binary || pg.defaults.binary;
    if (isBinary || 'callback' in config || Array.isArray(config.types) || !Array.isArray(values)) return undefined;
    try {
      return new PostgresRequest(pool, driver, config, values);
    } catch {
      return undefined;
    }
  }

  private constructor(pool: pg.Pool, driver: PostgresDriver, config: Config, values: unknown[]) {
    const prepared = [...values].map((value) => snapshot(prepareValue(value)));
    this.#pool = pool;
    this.#driver = driver;
    this.#config = { ...config };
    this.#prepared = prepared;
    this.text = config.text;
    // The elements of an array, for `= ANY($1)`.
    this.values = prepared.map((text, index) =>
      Array.isArray(values[index]) ? values[index].flat(MAX_DIMENSIONS).map(prepareValue) : text,
    );
    this.key = valueKey(prepared) as string;
    const isRelative = prepared.some((value) => typeof value === 'string' && RELATIVE_TIME.test(value));
    this.refusal = isRelative ? 'a parameter may name a relative time' : undefined;
  }

  direct(client?: pg.PoolClient): Promise<pg.QueryResult> {
    return (client ?? this.#pool).query(this.#config, this.#prepared);
  }

  async fetch(client: pg.PoolClient): Promise<string> {
    const { fields, rows } = await client.query({ ...this.#config, rowMode: 'array', types: AS_TEXT }, this.#prepared);
    const described = fields.map(
      (field): Field => [
        field.name,
        field.tableID,
        field.columnID,
        field.dataTypeID,
        field.dataTypeSize,
        field.dataTypeModifier,
        field.format,
      ],
    );
    return JSON.stringify([described, rows]);
  }

  revive(raw: string | Buffer, client: pg.PoolClient): pg.QueryResult {
    const [fields, rows]: [Field[], (string | null)[][]] = JSON.parse(raw as string);
    const result = new Result(this.#config.rowMode, this.#config.types ?? (client as { _types?: unknown })._types);
    result.addFields(fields.map((field) => new this.#driver.Field(...field)));
    result.command = 'SELECT';
    result.rowCount = rows.length;
    result.rows = rows.map((row) => result.parseRow(row));
    return result;
  }
}

function flattened(config: Config): Config {
  const { text, values, name, types, rowMode } = config;
  return { ...config, text, values, name, types, rowMode };
}
