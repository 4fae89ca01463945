import { findProgram, type RunningServer } from '../../test/support/processes.js';
import { startMemcached, startMemlease, startRedis, startValkey } from '../../test/support/servers.js';
import type { Round } from '../page/application.js';
import type { Library } from '../page/contenders.js';
import { Stage } from '../page/stage.js';
import { compare } from '../support/compare.js';
import type { Row } from './row.js';

interface Backend {
  readonly name: string;
  readonly program: string;
  readonly peer: Library;
  start?(): Promise<RunningServer>;
}

const MEGABYTES = { args: ['-m', '256'] };
const EVICTING = { args: ['--maxmemory', '256mb', '--maxmemory-policy', 'allkeys-lru'] };

const BACKENDS: Backend[] = [
  { name: 'embedded', program: 'node', peer: 'lru-cache' },
  { name: 'memlease serve', program: 'node', peer: 'memjs', start: () => startMemlease(MEGABYTES) },
  { name: 'memcached', program: 'memcached', peer: 'memjs', start: () => startMemcached(MEGABYTES) },
  { name: 'Redis', program: 'redis-server', peer: 'node-redis', start: () => startRedis(EVICTING) },
  { name: 'Valkey', program: 'valkey-server', peer: 'node-redis', start: () => startValkey(EVICTING) },
];

/** Gets at a time, the value, and the keys that are cached. Misses come last, since they evict the rest. */
const INPUTS: [number, Round['value'], number][] = [
  [1, '10 B', 5000],
  [100, '10 B', 5000],
  [1000, '135 B', 20_000],
  [10, '10 KB of rows', 500],
  [10, '10 KB of text', 500],
  [1, '1 MB of rows', 5],
  [1, '1 MB of text', 5],
  [1, '135 B', 0],
  [100, '135 B', 0],
  [1000, '135 B', 0],
  [10, '10 KB of rows', 0],
  [1, '1 MB of text', 0],
];

const ROUND_SECONDS = 0.1;
/** The compiler takes longest over the code that runs once for each wave, and counts as the application's CPU. */
const WARM_UP_SECONDS = { lone: 1.5, other: 0.25 };

const ROUNDS = INPUTS.map(([gets, value, keys]) => ({
  name: `${keys > 0 ? 'hits' : 'misses'}, ${gets === 1 ? 'one' : gets} at a time, ${value}`,
  warmUpSeconds: gets === 1 && value.endsWith(' B') ? WARM_UP_SECONDS.lone : WARM_UP_SECONDS.other,
  round: { seconds: ROUND_SECONDS, waves: [gets], concurrency: 1, value, keys },
}));

/** The items that the filter names, or all if it names none. Its words are joined by `+`, as in `Redis+misses`. */
function narrow<Item extends { name: string }>(items: Item[], filter: string): Item[] {
  const named = items.filter(({ name }) => filter.split('+').some((word) => name.includes(word)));
  return named.length > 0 ? named : items;
}

async function surveyBackend({ name, peer, start }: Backend, filter: string): Promise<Row[]> {
  const stage = new Stage();
  try {
    const options = start ? { servers: await stage.servers(start) } : ({ memory: '256mb' } as const);
    const [ours, theirs] = await Promise.all([
      stage.application('memlease', options),
      stage.application(peer, options),
    ]);
    const rows: Row[] = [];
    for (const { name: input, round, warmUpSeconds } of narrow(ROUNDS, filter)) {
      const contenders = { ours: () => ours(round), [peer]: () => theirs(round) };
      await Promise.all([ours, theirs].map((measure) => measure({ ...round, seconds: warmUpSeconds })));
      rows.push({ interface: `library, ${name}`, input, peer, ratio: (await compare(contenders)).ratios[peer] });
    }
    return rows;
  } finally {
    await stage.clear();
  }
}

/** Keys per CPU-second of the application, beside look-aside by hand on the same server. */
export async function survey(filter: string): Promise<Row[]> {
  const rows: Row[] = [];
  for (const backend of narrow(BACKENDS, filter)) {
    if (findProgram(backend.program)) rows.push(...(await surveyBackend(backend, filter)));
  }
  return rows;
}
