import { CONTENDERS, type Post, type Setup } from './contenders.js';

export interface Round {
  readonly seconds: number;
  /** Pages rendered side by side. */
  readonly concurrency: number;
  /** Every key is new. */
  readonly cold: boolean;
}

/** 521 keys, the mean of a popular page in the paper. Each wave's ids come from the values of the one before. */
const WAVES = [21, 100, 400];
const POSTS = 20_000;

const setup: Setup = JSON.parse(process.argv[2]);
const get = await CONTENDERS[setup.library](setup);
let nextColdId = POSTS;

async function renderPage(first: number, cold: boolean): Promise<number> {
  let seed = first;
  let keys = 0;
  for (const size of WAVES) {
    const reads: Promise<Post | undefined>[] = [];
    const base = cold ? nextColdId : seed;
    const idAt = (index: number): number => (cold ? base + index : (base + index * 37) % POSTS);
    if (cold) nextColdId += size;
    for (let index = 0; index < size; index++) reads.push(get(idAt(index)));
    const posts = await Promise.all(reads);
    for (let index = 0; index < size; index++) if (posts[index]?.id !== idAt(index)) throw new Error('wrong value');
    seed = (posts[size - 1] as Post).next + first;
    keys += size;
  }
  return keys;
}

async function keysPerCpuSecond({ seconds, concurrency, cold }: Round): Promise<number> {
  const end = performance.now() + seconds * 1000;
  const before = process.cpuUsage();
  let keys = 0;
  let page = 0;
  const renderPages = async (): Promise<void> => {
    while (performance.now() < end) {
      const rendered = await renderPage(page++ * 7919, cold);
      keys += rendered;
    }
  };
  await Promise.all(Array.from({ length: concurrency }, renderPages));
  const { user, system } = process.cpuUsage(before);
  return keys / ((user + system) / 1e6);
}

for (let id = 0; id < POSTS; id += 500) await Promise.all(Array.from({ length: 500 }, (_, index) => get(id + index)));
process.on('message', async (round: Round) => process.send?.(await keysPerCpuSecond(round)));
process.on('disconnect', () => process.exit());
process.send?.(0);
