import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { freePort } from '../../test/support/processes.js';
import { startMemlease } from '../../test/support/servers.js';
import type { Job, Tally } from './application.js';
import { Database } from './database.js';

const PROCESSES = 4;
const SECONDS = 4;

function startApplication(job: Job): ChildProcess {
  return fork(new URL('./application.ts', import.meta.url), [JSON.stringify(job)]);
}

async function runApplication(job: Job): Promise<Tally> {
  const child = startApplication(job);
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

/** Until Ctrl-C, which the terminal sends to the server and the applications too. */
async function keepRunning(path: string, port: number): Promise<void> {
  const interrupted = Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')]);
  const job: Job = { cache: 'memlease', path, port, seconds: Number.MAX_SAFE_INTEGER };
  const children = Array.from({ length: PROCESSES }, () => startApplication(job));
  console.log(`The application keeps running. Watch it at http://127.0.0.1:${httpPort}/ and stop it with Ctrl-C.`);
  await interrupted;
  for (const child of children) child.kill();
}

const { values: flags } = parseArgs({ options: { 'keep-running': { type: 'boolean' } } });
const httpPort = await freePort();
console.log(
  `${PROCESSES} processes read feeds and like posts for ${SECONDS} s, on one SQLite file and one cache server.`,
);
console.log('A value is stale if it is older than a write that was invalidated before the read began.');
const folder = mkdtempSync(join(tmpdir(), 'memlease-demo-'));
const server = await startMemlease({ args: ['--http-port', `${httpPort}`] });
try {
  console.table({
    'get, load, set': await runAll('get, load, set', join(folder, 'plain.db'), server.port),
    memlease: await runAll('memlease', join(folder, 'memlease.db'), server.port),
  });
  if (flags['keep-running']) await keepRunning(join(folder, 'memlease.db'), server.port);
  else console.log('To watch it on the dashboard: npm run demo -- --keep-running');
} finally {
  await server.stop();
  rmSync(folder, { recursive: true });
}
