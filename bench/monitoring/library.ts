import type { Profiler } from 'node:inspector';
import { Session } from 'node:inspector/promises';
import type { CacheOptions } from 'memlease';
import { startMemlease } from '../../test/support/servers.js';
import { CONTENDERS, type Get } from '../page/contenders.js';
import { postWith } from '../page/values.js';
import { printTable } from '../support/table.js';

const WAVES = [21, 100, 400];
const POSTS = 20_000;
const WARM_UP_MS = 1500;
const PROFILE_MS = 2000;
const SAMPLE_MICROSECONDS = 250;
const COUNTING_CODE = /\/(statistics|top-keys)\.js$/;

async function renderPages(get: Get, ms: number): Promise<void> {
  for (let id = 0, end = performance.now() + ms; performance.now() < end; ) {
    for (const length of WAVES) await Promise.all(Array.from({ length }, () => get((id++ * 37) % POSTS)));
  }
}

/** Of the samples in which the process was not idle, the share in the counting code or in what it calls. */
function shareOfCounting({ nodes }: Profiler.Profile): number {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const samplesUnder = (node: Profiler.ProfileNode, counts: (url: string) => boolean): number => {
    const isCounted = counts(node.callFrame.url);
    const children = (node.children ?? []).map((id) => byId.get(id) as Profiler.ProfileNode);
    const own = isCounted && node.callFrame.functionName !== '(idle)' ? (node.hitCount ?? 0) : 0;
    return children.reduce((total, child) => total + samplesUnder(child, isCounted ? () => true : counts), own);
  };
  return samplesUnder(nodes[0], (url) => COUNTING_CODE.test(url)) / samplesUnder(nodes[0], () => true);
}

async function measure(session: Session, options: CacheOptions): Promise<string> {
  const get = (await CONTENDERS.memlease(options))('post', postWith);
  await Promise.all(Array.from({ length: POSTS }, (_, id) => get(id)));
  await renderPages(get, WARM_UP_MS);
  await session.post('Profiler.start');
  await renderPages(get, PROFILE_MS);
  return `${(shareOfCounting((await session.post('Profiler.stop')).profile) * 100).toFixed(1)}%`;
}

/** The library always counts, so no run without it can be compared. A profile tells its share of a page. */
export async function run(): Promise<void> {
  const server = await startMemlease();
  const session = new Session();
  session.connect();
  try {
    await session.post('Profiler.enable');
    await session.post('Profiler.setSamplingInterval', { interval: SAMPLE_MICROSECONDS });
    const remote = { servers: [server.url], timeout: '10s' } as const;
    printTable(
      ['', 'share of CPU in statistics'],
      [
        ['on memlease serve', await measure(session, remote)],
        ['embedded', await measure(session, {})],
        ['local tier', await measure(session, { ...remote, local: { maxSize: '256mb', maxAge: '1m' } })],
      ],
    );
  } finally {
    session.disconnect();
    await server.stop();
  }
}
