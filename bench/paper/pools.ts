import { type CacheOptions, createCache } from 'memlease';
import type { RunningServer } from '../../test/support/processes.js';
import { startMemcached } from '../../test/support/servers.js';
import { cpuSecondsOf } from '../support/cpu.js';
import { type Experiment, ROWS, range, urlsOf, withMemcached } from './experiment.js';

const VALUABLE_KEYS = 5000;
const CHURN_PER_ROUND = 15_000;
const ROUNDS = 30;

/** Valuable keys are read again after a long while. Churning ones are read a few times and never again. */
async function valuableMissRate(options: CacheOptions, pool: string | undefined): Promise<string> {
  const cache = createCache({ ...options, timeout: '5s' });
  const valuable = cache.define('valuable', { ...ROWS, pool });
  const churning = cache.define('churning', ROWS);
  const slice = (round: number): number[] => range(VALUABLE_KEYS / 10, (round % 10) * (VALUABLE_KEYS / 10));
  await valuable.getMany(range(VALUABLE_KEYS));
  for (let round = 0; round < ROUNDS; round++) {
    await valuable.getMany(slice(round));
    for (let from = 0; from < CHURN_PER_ROUND; from += 1000) {
      for (let read = 0; read < 3; read++) await churning.getMany(range(1000, round * CHURN_PER_ROUND + from));
    }
  }
  const { hits, misses } = cache.stats().families.valuable;
  await cache.close();
  return `${(100 * (1 - hits / (hits + misses - VALUABLE_KEYS))).toFixed(0)}%`;
}

const startSmall = (): Promise<RunningServer> => startMemcached({ args: ['-m', '8'] });

export const separatePools: Experiment = {
  mechanism: 'Separate pools',
  measure: 'misses of low-churn keys, on the same two servers',
  paper: 'high-churn keys evict them',
  run: async () => [
    await withMemcached(2, (servers) => valuableMissRate({ servers: urlsOf(servers) }, undefined), startSmall),
    await withMemcached(
      2,
      ([a, b]) => valuableMissRate({ servers: [a.url], pools: { kept: { servers: [b.url] } } }, 'kept'),
      startSmall,
    ),
  ],
};

const READS = 8000;
const CLIENTS = 16;

/** Each client picks its replica at random, as each web server does in the paper. */
async function serverMicroseconds(servers: RunningServer[], options: CacheOptions): Promise<string> {
  const caches = range(CLIENTS).map(() => createCache(options));
  const families = caches.map((cache) => cache.define('hot', ROWS));
  for (const family of families) await family.getMany(range(100));
  const cpuSeconds = (): number => servers.reduce((sum, { pid }) => sum + cpuSecondsOf(pid), 0);
  const before = cpuSeconds();
  for (let read = 0; read < READS; read++) await families[read % CLIENTS].getMany(range(100));
  const spent = cpuSeconds() - before;
  await Promise.all(caches.map((cache) => cache.close()));
  return ((spent * 1e6) / READS).toFixed(0);
}

export const replication: Experiment = {
  mechanism: 'Replication of hot keys',
  measure: "µs of two servers' CPU for a read of 100 keys",
  paper: 'half the requests per server',
  run: async () => [
    await withMemcached(2, (servers) => serverMicroseconds(servers, { servers: urlsOf(servers) })),
    await withMemcached(2, (servers) => serverMicroseconds(servers, { replicas: servers.map(({ url }) => [url]) })),
  ],
};
