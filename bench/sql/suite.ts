import { parseArgs } from 'node:util';
import { printTable } from '../support/table.js';
import { HIT_COLUMNS, measureHits } from './hits.js';
import { LAG_COLUMNS, measureLag } from './lag.js';
import { withPools, withSqlite } from './pairs.js';
import { DATABASES, startStack } from './stack.js';

const FLAGS = {
  database: { type: 'string', default: '' },
  /** `hits` or `lag`. */
  part: { type: 'string', default: '' },
  query: { type: 'string', default: '' },
} as const;

/** Cached queries against the database, and the delay from a commit to its invalidation. */
export async function run(args: string[]): Promise<void> {
  const { database, part, query } = parseArgs({ args, options: FLAGS }).values;
  const isWanted = (name: string): boolean => name.toLowerCase().includes(database.toLowerCase());
  const hits: string[][] = [];
  const lag: string[][] = [];
  for (const name of Object.keys(DATABASES).filter(isWanted)) {
    const stack = await startStack(name as keyof typeof DATABASES);
    try {
      if (part !== 'lag') hits.push(...(await withPools(stack, (pair) => measureHits(pair, query))));
      if (part !== 'hits') lag.push(...(await measureLag(stack)));
    } finally {
      await stack.stop();
    }
  }
  if (part !== 'lag' && isWanted('SQLite')) hits.push(...(await withSqlite((pair) => measureHits(pair, query))));
  if (hits.length > 0) printTable(HIT_COLUMNS, hits);
  if (lag.length > 0) printTable(LAG_COLUMNS, lag);
}
