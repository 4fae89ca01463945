import { startMemcached, startMemlease } from '../../test/support/servers.js';
import { printTable } from '../support/table.js';
import { BatchClient, type Entry, getsOf } from './client.js';

const LIMIT_MS = 10_000;
const BATCH = 200;

function batchesOf(prefix: string, bytes: number, valueBytes: number): Entry[][] {
  return Array.from({ length: Math.floor(bytes / (valueBytes + 20) / BATCH) }, (_, batch) =>
    Array.from({ length: BATCH }, (_, index) => ({ key: `${prefix}:${batch}:${index}`, valueBytes })),
  );
}

async function missesAmong(client: BatchClient, batch: Entry[]): Promise<Entry[]> {
  const hits = await client.hits(getsOf(batch));
  return batch.filter((_, index) => !hits[index]);
}

/** Reads the new set round and round, storing what it misses, until one round finds 90% of it. */
export async function measureShift(client: BatchClient, bytes: number, oldReads: number): Promise<string[]> {
  const old = batchesOf('old', 1.2 * bytes, 200);
  for (const batch of old) {
    await client.store(batch);
    for (let read = 0; read < oldReads; read++) await client.hits(getsOf(batch));
  }
  const fresh = batchesOf('new', 0.75 * bytes, 3072);
  const startedAt = performance.now();
  let [held, failures, rounds] = [0, 0, 0];
  for (; held < 0.9 && performance.now() - startedAt < LIMIT_MS; rounds++) {
    held = 1;
    for (const batch of fresh) {
      const missed = await missesAmong(client, batch);
      held -= missed.length / (fresh.length * BATCH);
      failures += await client.store(missed);
    }
  }
  const seconds = (performance.now() - startedAt) / 1000;
  return [`${Math.abs(held * 100).toFixed(0)}%`, seconds.toFixed(1), `${rounds}`, `${failures}`];
}

/** `npm run bench -- shift [megabytes]` */
export async function run([megabytes = '64']: string[]): Promise<void> {
  const rows: string[][] = [];
  for (const [name, start] of Object.entries({ memlease: startMemlease, memcached: startMemcached })) {
    for (const oldReads of [0, 3]) {
      const server = await start({ args: ['-m', megabytes, '-t', '1'] });
      const client = await BatchClient.open(server.port);
      rows.push([name, `${oldReads}`, ...(await measureShift(client, +megabytes * 2 ** 20, oldReads))]);
      client.close();
      await server.stop();
    }
  }
  console.log(`A full cache of ${megabytes} MiB goes from 200 B values to 3 KB values that take 75% of it.`);
  printTable(['', 'reads of each old item', 'new set held', 'seconds', 'rounds', 'failed sets'], rows);
}
