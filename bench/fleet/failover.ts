import { setTimeout as sleep } from 'node:timers/promises';
import { createCache } from 'memlease';
import type { RunningServer } from '../../test/support/processes.js';
import { type Relay, startRelay } from '../../test/support/relay.js';
import { startMemcached } from '../../test/support/servers.js';
import { printTable } from '../support/table.js';
import { Traffic } from './traffic.js';

const SERVERS = 8;
const SETTLE_MS = 2000;
const WINDOW_MS = 3000;

const FAULTS: Record<string, (server: RunningServer, relay: Relay) => unknown> = {
  killed: (server) => server.stop(),
  frozen: (server) => server.freeze(),
  'cut off': (_, relay) => relay.blackhole(),
};

/** One row of the table, whose last cell is the database's load against normal. */
export async function measureFailover(fault: string, withGutter: boolean): Promise<(string | number)[]> {
  const [victim, gutter, ...others] = await Promise.all(Array.from({ length: SERVERS + 1 }, () => startMemcached()));
  const relay = await startRelay(victim.port);
  // Names fix the placement, which would otherwise follow the random ports.
  const servers = [relay, ...others].map(({ url }, index) => `${url}?name=cache${index}`);
  const caches = [1, 2].map(() => createCache({ servers, gutter: withGutter ? [gutter.url] : [], onProblem() {} }));
  const traffic = new Traffic(caches, { keys: 5000, readsPerSecond: 40_000, writesPerSecond: 500 });
  try {
    await traffic.readEverything();
    traffic.start();
    await sleep(SETTLE_MS);
    const normal = await traffic.loadsPerSecond(WINDOW_MS);
    await FAULTS[fault](victim, relay);
    await sleep(SETTLE_MS);
    const during = await traffic.loadsPerSecond(WINDOW_MS);
    await traffic.stop();
    const load = [normal.toFixed(0), during.toFixed(0), `${(during / normal).toFixed(2)}×`];
    return [fault, withGutter ? 'yes' : 'no', traffic.reads, traffic.failedReads, traffic.staleReads, ...load];
  } finally {
    await Promise.all(caches.map((cache) => cache.close()));
    await Promise.all([relay, victim, gutter, ...others].map((each) => each.stop()));
  }
}

/** What the database feels when one of eight memcached servers fails under load. */
export async function run(): Promise<void> {
  const rows = [];
  for (const fault of Object.keys(FAULTS))
    for (const gutter of [true, false]) rows.push(await measureFailover(fault, gutter));
  printTable(['one server', 'gutter', 'reads', 'failed', 'stale', 'rows loaded/s before', 'after 2 s', 'ratio'], rows);
}
