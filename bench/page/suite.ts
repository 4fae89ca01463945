import { fork } from 'node:child_process';
import { once } from 'node:events';
import { parseArgs } from 'node:util';
import type { CacheOptions } from 'memlease';
import { findProgram, type RunningServer } from '../../test/support/processes.js';
import { startMemcached, startMemlease, startRedis } from '../../test/support/servers.js';
import { compare } from '../support/compare.js';
import { formatRatio, formatThousands, printTable } from '../support/table.js';
import type { Round } from './application.js';
import type { Setup } from './contenders.js';

const FLAGS = {
  only: { type: 'string', default: '' },
  padding: { type: 'string', default: '0' },
  concurrency: { type: 'string', default: '1' },
  cold: { type: 'boolean', default: false },
} as const;

type Lineup = Record<string, () => Promise<[Setup['library'], CacheOptions]>>;

/** Each contender runs in its own process, so that none shares a heap or compiled code with another. */
async function startApplication(
  setup: Setup,
): Promise<{ measure(round: Round): Promise<number>; stop(): Promise<unknown> }> {
  const child = fork(new URL('./application.ts', import.meta.url), [JSON.stringify(setup)]);
  const died = once(child, 'exit').then(([code]) => Promise.reject(new Error(`${setup.library} exited with ${code}`)));
  died.catch(() => {});
  const answer = async (): Promise<number> => (await Promise.race([once(child, 'message'), died]))[0];
  await answer();
  return {
    measure(round) {
      child.send(round);
      return answer();
    },
    stop() {
      if (child.connected) child.disconnect();
      return died.catch(() => {});
    },
  };
}

function lineup(urlsOf: (start: () => Promise<RunningServer>, count?: number) => Promise<string[]>): Lineup {
  const on =
    (library: Setup['library'], start: () => Promise<RunningServer>, count = 1, more: CacheOptions = {}) =>
    async (): Promise<[Setup['library'], CacheOptions]> => [library, { servers: await urlsOf(start, count), ...more }];
  const roomy = (start: typeof startMemlease) => () => start({ args: ['-m', '1024'] });
  const local = { maxSize: '256mb', maxAge: '10s' } as const;
  return {
    ...(findProgram('redis-server') && {
      'node-redis on Redis': on('node-redis', startRedis),
      'BentoCache on Redis': on('BentoCache', startRedis),
      'memlease on Redis': on('memlease', startRedis),
      'memlease on 8 Redis servers': on('memlease', startRedis, 8),
      'memlease on Redis, local tier': on('memlease', startRedis, 1, { local }),
    }),
    ...(findProgram('memcached') && { 'memlease on memcached': on('memlease', roomy(startMemcached)) }),
    'memlease on memlease serve': on('memlease', roomy(startMemlease)),
    'memlease embedded': async () => ['memlease', { memory: '1gb' }],
  };
}

/** Keys per CPU-second of the application, for a page of 521 single gets in three dependent waves. */
export async function run(args: string[]): Promise<void> {
  const { values: flags } = parseArgs({ args, options: FLAGS });
  const round: Round = { seconds: 0.7, concurrency: Number(flags.concurrency), cold: flags.cold };
  const running: { stop(): unknown }[] = [];
  const urlsOf = async (start: () => Promise<RunningServer>, count = 1): Promise<string[]> => {
    const servers = await Promise.all(Array.from({ length: count }, start));
    running.push(...servers);
    return servers.map(({ url }) => url);
  };
  try {
    const contenders: Record<string, () => Promise<number>> = {};
    for (const [name, prepare] of Object.entries(lineup(urlsOf))) {
      if (!name.startsWith('node-redis') && !new RegExp(flags.only).test(name)) continue;
      const [library, options] = await prepare();
      const setup = { library, options: { ...options, namespace: 'bench' }, padding: Number(flags.padding) };
      const application = await startApplication(setup);
      running.unshift(application);
      await application.measure(round);
      contenders[name] = () => application.measure(round);
    }
    const { figures, ratios } = await compare(contenders, 5);
    printTable(
      ['', 'thousand keys per CPU-second', `against ${Object.keys(figures)[0]}`],
      Object.keys(figures).map((name) => [name, formatThousands(figures[name]), formatRatio(1 / ratios[name])]),
    );
  } finally {
    for (const each of running) await each.stop();
  }
}
