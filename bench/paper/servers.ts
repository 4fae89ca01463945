import { setTimeout as sleep } from 'node:timers/promises';
import memjs from 'memjs';
import type { RunningServer } from '../../test/support/processes.js';
import { startMemcached, startMemlease } from '../../test/support/servers.js';
import { measureThreads } from '../server/threads.js';
import { BatchClient } from '../workloads/client.js';
import { measureShift } from '../workloads/shift.js';
import { type Experiment, range, withMemcached } from './experiment.js';

const SHIFT_BYTES = 64 * 2 ** 20;
const SHORT_LIVED = 20_000;

/** Our engine cannot turn these off, so memcached stands in for it, with its own counterpart turned off. */
function againstMemcached(args: string[], measure: (server: RunningServer) => Promise<string>): Experiment['run'] {
  const on = (start: () => Promise<RunningServer>): Promise<string> => withMemcached(1, ([one]) => measure(one), start);
  return async () => [await on(() => startMemcached({ args })), await on(startMemlease)];
}

export const adaptiveAllocator: Experiment = {
  mechanism: 'Adaptive allocator',
  measure: 'share of a new set of larger values held within 10 s',
  paper: 'slabs follow the workload',
  run: againstMemcached(['-o', 'no_slab_automove'], async ({ port }) => {
    const client = await BatchClient.open(port);
    return (await measureShift(client, SHIFT_BYTES, 0).finally(() => client.close()))[0];
  }),
};

export const shortLivedItems: Experiment = {
  mechanism: 'Reclaiming short-lived items',
  measure: 'unread items with a 1 s TTL still in memory after 3 s',
  paper: '6% of a pool to 0.3%',
  run: againstMemcached(['-o', 'no_lru_crawler,no_lru_maintainer'], async ({ port }) => {
    const client = memjs.Client.create(`127.0.0.1:${port}`, { timeout: 10 });
    await Promise.all(range(SHORT_LIVED).map((id) => client.set(`brief:${id}`, 'x'.repeat(135), { expires: 1 })));
    await sleep(3000);
    const left = await new Promise((resolve) => client.stats((_error, _server, stats) => resolve(stats?.curr_items)));
    client.close();
    return `${((100 * Number(left)) / SHORT_LIVED).toFixed(0)}%`;
  }),
};

export const threads: Experiment = {
  mechanism: 'Threads on one engine',
  measure: 'thousand hits a second, on one thread and on two',
  paper: '600 to 1,800, with finer locks on 24',
  async run() {
    const [[, one, two]] = await measureThreads();
    return [one, two];
  },
};
