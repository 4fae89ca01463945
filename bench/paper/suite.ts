import { measureFailover } from '../fleet/failover.js';
import { measureWarmUp } from '../fleet/warm-up.js';
import { LAG_COLUMNS, measureLag } from '../sql/lag.js';
import { startStack } from '../sql/stack.js';
import { printTable } from '../support/table.js';
import type { Experiment } from './experiment.js';
import { leases } from './leases.js';
import { replication, separatePools } from './pools.js';
import { adaptiveAllocator, shortLivedItems, threads } from './servers.js';
import { batchedDeletes, batching, slidingWindow, udp } from './transport.js';

const gutter: Experiment = {
  mechanism: 'Gutter',
  measure: 'database load against normal, with one of eight servers killed',
  paper: '99% fewer failures',
  run: async () => [
    `${(await measureFailover('killed', false)).at(-1)}`,
    `${(await measureFailover('killed', true)).at(-1)}`,
  ],
};

const warmUp: Experiment = {
  mechanism: 'Cold-cluster warm-up',
  measure: 'rows loaded on the way to a 90% hit rate',
  paper: 'days to hours',
  run: async () => [`${(await measureWarmUp(false))[2]}`, `${(await measureWarmUp(true))[2]}`],
};

const invalidationLatency: Experiment = {
  mechanism: 'Invalidation from the log',
  measure: 'p99 ms from commit to delete, at 1,000 commits a second',
  paper: '99.99% within 1 s',
  async run() {
    const stack = await startStack('PostgreSQL');
    const [steady] = await measureLag(stack).finally(stack.stop);
    return ['the TTL', steady[LAG_COLUMNS.indexOf('p99 ms')]];
  },
};

const EXPERIMENTS = [
  ...[leases, batching, udp, slidingWindow, separatePools, replication, gutter, batchedDeletes, warmUp],
  ...[adaptiveAllocator, shortLivedItems, threads, invalidationLatency],
];

/** `npm run bench -- paper [pattern]`: each mechanism of the paper, off and on, beside the published figure. */
export async function run([pattern = '']: string[]): Promise<void> {
  const rows: string[][] = [];
  for (const { mechanism, measure, paper, run } of EXPERIMENTS) {
    if (new RegExp(pattern, 'i').test(mechanism)) rows.push([mechanism, measure, ...(await run()), paper]);
  }
  printTable(['Mechanism', 'Measured', 'Off', 'On', 'The paper'], rows);
}
