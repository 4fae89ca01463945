import { setTimeout as sleep } from 'node:timers/promises';
import { createCache } from 'memlease';
import { startMemcached } from '../../test/support/servers.js';
import { printTable } from '../support/table.js';
import { Traffic } from './traffic.js';

const STEP_MS = 250;
const LONGEST_MS = 30_000;
const [WARM, COLD] = [0, 1];

export async function measureWarmUp(warmsUp: boolean): Promise<(string | number)[]> {
  const servers = await Promise.all([1, 2, 3, 4].map(() => startMemcached()));
  const urls = servers.map(({ url }) => url);
  const clusters = {
    warm: { servers: urls.slice(0, 2) },
    cold: { servers: urls.slice(2), warmFrom: warmsUp ? 'warm' : undefined },
  };
  const caches = ['warm', 'cold'].map((cluster) => createCache({ clusters, cluster }));
  const traffic = new Traffic(caches, { keys: 50_000, readsPerSecond: 60_000, writesPerSecond: 200 });
  try {
    await traffic.readEverything(WARM);
    traffic.start();
    const start = performance.now();
    while ((await traffic.hitRate(COLD)) < 0.9 && performance.now() - start < LONGEST_MS) await sleep(STEP_MS);
    const seconds = ((performance.now() - start) / 1000).toFixed(1);
    await traffic.stop();
    return [warmsUp ? 'on' : 'off', seconds, traffic.loads[COLD], traffic.staleReads + traffic.failedReads];
  } finally {
    await Promise.all(caches.map((cache) => cache.close()));
    await Promise.all(servers.map((server) => server.stop()));
  }
}

/** What it costs the database to bring an empty cluster to a 90% hit rate, while both clusters read and write. */
export async function run(): Promise<void> {
  printTable(
    ['warm-up', 'seconds to 90%', 'rows loaded by the cold cluster', 'stale or failed reads'],
    [await measureWarmUp(false), await measureWarmUp(true)],
  );
}
