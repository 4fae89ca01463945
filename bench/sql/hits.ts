import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import Database from 'libsql';
import { createCache } from 'memlease';
import { cachedDatabase, type SqlCacheMethods } from 'memlease/sqlite';
import { startMemlease } from '../../test/support/servers.js';
import { compare } from '../support/compare.js';
import { formatRatio } from '../support/table.js';
import { blogStatements, POSTS, QUERIES } from './data.js';
import type { Client, Stack } from './stack.js';

const ROUND_MS = 600;
/** A prime, so that stepping by it visits every key in a scattered order. */
const STRIDE = 7919;

export const HIT_COLUMNS = ['database', 'query', 'callers', 'uncached /s', 'hits /s', 'ratio'];

type Read = (values: number[]) => unknown;

/** Queries a second, by the wall clock, so that the servers' work counts as well as the application's. */
async function rateOf(read: Read, keys: number, callers: number, limit = Number.POSITIVE_INFINITY): Promise<number> {
  const start = performance.now();
  const end = Number.isFinite(limit) ? Number.POSITIVE_INFINITY : start + ROUND_MS;
  let count = 0;
  const call = async (): Promise<void> => {
    while (count < limit && performance.now() < end) await read([(count++ * STRIDE) % keys]);
  };
  await Promise.all(Array.from({ length: callers }, call));
  return (1000 * count) / (performance.now() - start);
}

async function row(
  label: string[],
  [cached, plain]: Read[],
  keys: number,
  callers: number,
  db: SqlCacheMethods,
): Promise<string[]> {
  await rateOf(cached, keys, callers, 2 * keys);
  const before = db.cacheStatus();
  const { figures, ratios } = await compare({
    cached: () => rateOf(cached, keys, callers),
    plain: () => rateOf(plain, keys, callers),
  });
  const { misses, bypasses } = db.cacheStatus();
  const others = [misses - before.misses, bypasses - before.bypasses];
  if (others.some(Boolean)) throw new Error(`${label}: there were ${others[0]} misses and ${others[1]} bypasses`);
  const rates = [figures.plain, figures.cached].map((rate) => Math.round(rate).toLocaleString('en-US'));
  return [...label, `${callers}`, ...rates, formatRatio(ratios.plain)];
}

export async function measureHits(stack: Stack, only: string): Promise<string[][]> {
  const server = await startMemlease({ args: ['-m', '256', '-t', '1'] });
  const tail = stack.startTail(server.url);
  const cache = createCache({ servers: [server.url], onProblem: () => {} });
  const clients = [await stack.connect(cache), await stack.connect()];
  const db = clients[0].cached as SqlCacheMethods;
  const viaKysely =
    ({ kysely }: Client): Read =>
    ([id]) =>
      kysely.selectFrom('posts').selectAll().where('id', '=', id).execute();
  const shapes = [
    ...Object.entries(QUERIES).map(([name, { sql, keys }]) => ({
      name,
      keys,
      callers: 64,
      reads: clients.map((client) => client.query(sql)),
    })),
    { name: 'primary key, Kysely', keys: POSTS, callers: 64, reads: clients.map(viaKysely) },
  ];
  shapes.push({ ...shapes[0], callers: 1 });
  try {
    await db.caughtUp();
    const rows: string[][] = [];
    for (const { name, keys, callers, reads } of shapes) {
      if (name.includes(only)) rows.push(await row([stack.name, name], reads, keys, callers, db));
    }
    return rows;
  } finally {
    await Promise.all([...clients.map((client) => client.end()), tail.stop()]);
    await cache.close();
    await server.stop();
  }
}

export async function measureSqliteHits(only: string): Promise<string[][]> {
  const folder = mkdtempSync(join(tmpdir(), 'memlease-bench-'));
  const plain = new Database(join(folder, 'blog.db'));
  for (const sql of ['PRAGMA journal_mode = WAL', ...blogStatements(), 'ANALYZE']) plain.exec(sql);
  const cache = createCache();
  const db = await cachedDatabase(new Database(join(folder, 'blog.db')), cache, { ttl: '10m' });
  const rows: string[][] = [];
  for (const [name, { sql, keys }] of Object.entries(QUERIES)) {
    const reads = [db.prepare(sql), plain.prepare(sql)].map(
      (statement): Read =>
        (values) =>
          statement.all(values),
    );
    if (name.includes(only)) rows.push(await row(['SQLite', name], reads, keys, 1, db));
  }
  for (const database of [db, plain]) database.close();
  await cache.close();
  rmSync(folder, { recursive: true });
  return rows;
}
