import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { findProgram } from '../../test/support/processes.js';
import { startRedis } from '../../test/support/servers.js';
import { compare } from '../support/compare.js';
import type { Row } from './row.js';

/** How each package is imported, and how it then reads one key through. */
const PROGRAMS = {
  memlease: [
    "const { createCache } = await import('memlease');",
    "await createCache({ servers: [url] }).getOrLoad('key', () => 1, { ttl: '1m' });",
  ],
  ioredis: [
    "const { Redis } = await import('ioredis');",
    "const client = new Redis(url); (await client.get('key')) ?? (await client.set('key', '1'));",
  ],
  'node-redis': [
    "const { createClient } = await import('redis');",
    "const client = await createClient({ url }).connect(); (await client.get('key')) ?? (await client.set('key', '1'));",
  ],
};

/** Runs per second, in a new process, without Node's own start. */
async function rateOf(steps: string[], url: string): Promise<number> {
  const program = `const url = '${url}'; const start = performance.now(); ${steps.join(' ')}
    process.stdout.write(String(performance.now() - start), () => process.exit());`;
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', program]);
  return 1000 / Number(stdout);
}

async function rowFor(input: string, stepCount: number, url: string): Promise<Row> {
  const contenders = Object.entries(PROGRAMS).map(([name, steps]) => [
    name,
    () => rateOf(steps.slice(0, stepCount), url),
  ]);
  const { figures, ratios } = await compare(Object.fromEntries(contenders), 7);
  const peer = figures.ioredis > figures['node-redis'] ? 'ioredis' : 'node-redis';
  const times = Object.entries(figures).map(([name, rate]) => `${name} ${Math.round(1000 / rate)} ms`);
  console.log(`${input}: ${times.join(', ')}`);
  return { interface: 'library, start', input, peer, ratio: ratios[peer] };
}

export async function survey(): Promise<Row[]> {
  if (!findProgram('redis-server')) return [];
  const { url, stop } = await startRedis();
  try {
    return [await rowFor('import', 1, url), await rowFor('import and a first get', 2, url)];
  } finally {
    await stop();
  }
}
