import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startMemlease } from '../../test/support/servers.js';
import type { Job, Tally } from './application.js';
import { Database } from './database.js';

const PROCESSES = 4;
const SECONDS = 4;

async function runApplication(job: Job): Promise<Tally> {
  const child = fork(new URL('./application.ts', import.meta.url), [JSON.stringify(job)]);
  const [result] = await Promise.race([once(child, 'message'), once(child, 'exit')]);
  if (!child.connected) throw new Error(`an application process exited with ${result}`);
  child.disconnect();
  return result;
}

async function runAll(cache: Job['cache'], path: string, port: number): Promise<Record<string, number>> {
  new Database(path).create();
  const job = { cache, path, port, seconds: SECONDS };
  const tallies = await Promise.all(Array.from({ length: PROCESSES }, () => runApplication(job)));
  const sum = (field: keyof Tally): number => tallies.reduce((total, tally) => total + tally[field], 0);
  return {
    'feeds read': sum('feeds'),
    writes: sum('writes'),
    'database queries': sum('queries'),
    'stale values': sum('staleValues'),
  };
}

console.log(
  `${PROCESSES} processes read feeds and like posts for ${SECONDS} s, on one SQLite file and one cache server.`,
);
console.log('A value is stale if it is older than a write that was invalidated before the read began.');
const folder = mkdtempSync(join(tmpdir(), 'memlease-demo-'));
const server = await startMemlease();
try {
  console.table({
    'get, load, set': await runAll('get, load, set', join(folder, 'plain.db'), server.port),
    memlease: await runAll('memlease', join(folder, 'memlease.db'), server.port),
  });
} finally {
  await server.stop();
  rmSync(folder, { recursive: true });
}
