import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { createCache } from 'memlease';
import { findProgram } from '../../test/support/processes.js';
import { startMemlease, startRedis, startValkey } from '../../test/support/servers.js';
import { printTable } from '../support/table.js';

const ROUNDS = 1000;

/** From the call of `invalidate` here, until a reader in another process no longer gets its local copy. */
async function measure(url: string): Promise<number[]> {
  const reader = fork(new URL('./push-reader.ts', import.meta.url), [url]);
  const cache = createCache({ servers: [url] });
  const rows = cache.define('row', { ttl: '1h', load: () => 0 });
  const delays: number[] = [];
  for (let round = 0; round < ROUNDS; round++) {
    await once(reader, 'message');
    const dropped = once(reader, 'message');
    await sleep(1);
    const start = process.hrtime.bigint();
    await rows.invalidate(1);
    delays.push(Number(BigInt((await dropped)[0]) - start) / 1e6);
    reader.send('again');
  }
  reader.kill();
  await cache.close();
  return delays.sort((left, right) => left - right);
}

export async function run(): Promise<void> {
  const starters = {
    'memlease serve': startMemlease,
    ...(findProgram('redis-server') && { Redis: startRedis }),
    ...(findProgram('valkey-server') && { Valkey: startValkey }),
  };
  const rows = [];
  for (const [name, start] of Object.entries(starters)) {
    const server = await start();
    const delays = await measure(server.url).finally(server.stop);
    rows.push([name, ...[0.5, 0.99].map((share) => delays[Math.floor(share * ROUNDS)].toFixed(2))]);
  }
  printTable(['server', 'median ms', 'p99 ms'], rows);
}
