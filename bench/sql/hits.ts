import { formatRatio } from '../support/table.js';
import { POSTS, QUERIES } from './data.js';
import { compareRates, type Pair, type Workload } from './pairs.js';

const ROUND_MS = 600;

export const HIT_COLUMNS = ['database', 'query', 'callers', 'uncached /s', 'hits /s', 'ratio'];

export function hitsOn({ sql, keys }: { sql: string; keys: number }, callers: number): Workload {
  const callOn: Workload['callOn'] = (client) => {
    const query = client.query(sql);
    return (key) => query([key]);
  };
  return { keys, callers, outcome: 'hits', callOn };
}

const THROUGH_KYSELY: Workload = {
  keys: POSTS,
  callers: 64,
  outcome: 'hits',
  callOn:
    ({ kysely }) =>
    (id) =>
      kysely?.selectFrom('posts').selectAll().where('id', '=', id).execute(),
};

export async function measureHits(pair: Pair, only: string): Promise<string[][]> {
  const hasPool = pair.tailerPid !== undefined;
  const workloads = Object.entries(QUERIES).map(([name, query]) => [name, hitsOn(query, hasPool ? 64 : 1)] as const);
  if (hasPool)
    workloads.push(['primary key, Kysely', THROUGH_KYSELY], ['primary key', hitsOn(QUERIES['primary key'], 1)]);
  const rows: string[][] = [];
  for (const [name, workload] of workloads.filter(([name]) => name.includes(only))) {
    const { figures, ratios } = await compareRates(pair, workload, ROUND_MS);
    const rates = [figures.bare, figures.wrapped].map((rate) => Math.round(rate).toLocaleString('en-US'));
    rows.push([pair.name, name, `${workload.callers}`, ...rates, formatRatio(ratios.bare)]);
  }
  return rows;
}
