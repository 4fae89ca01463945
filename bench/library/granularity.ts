import { type Cache, createCache, type LoadContext } from 'memlease';
import { startMemlease } from '../../test/support/servers.js';
import { postWith } from '../page/values.js';
import { compare } from '../support/compare.js';
import { printTable } from '../support/table.js';

const ttl = '1h';
const FEEDS = 50;
const ROUND_MS = 300;

/** Each way of caching a feed of `size` posts gives a function that reads one. */
function waysToCache(cache: Cache, size: number): Record<string, (user: number) => Promise<unknown>> {
  const idsOf = (user: number): number[] => Array.from({ length: size }, (_, index) => user * size + index);
  const loadMany = (ids: number[]) => ids.map((id) => postWith(id));
  const posts = cache.define('post', { ttl, local: false, loadMany, keyOf: (post) => post.id });
  const lists = cache.define('list', { ttl, local: false, load: idsOf });
  const load = (user: number, context: LoadContext) => context.getMany(posts, idsOf(user));
  const tags = (user: number): string[] => [`feed:${user}`];
  return {
    'a list of ids, then rows': async (user) => posts.getMany(await lists.get(user)),
    'one object, nested rows': cache.define('nested', { ttl, local: false, load }).get,
    'one object, one tag': cache.define('tagged', { ttl, local: false, tags, load: (user) => loadMany(idsOf(user)) })
      .get,
    'one object, nested rows, local tier': cache.define('local', { ttl, load }).get,
  };
}

async function microsecondsPerRead(read: (user: number) => Promise<unknown>): Promise<number> {
  for (let user = 0; user < FEEDS * 2; user++) await read(user % FEEDS);
  const start = performance.now();
  let count = 0;
  while (performance.now() - start < ROUND_MS) await read(count++ % FEEDS);
  return ((performance.now() - start) * 1000) / count;
}

/** The time of one hit on a feed, read alone, at each granularity. */
export async function run(): Promise<void> {
  const server = await startMemlease({ args: ['-m', '256'] });
  const sizes = [10, 100, 1000];
  const columns: Record<string, number>[] = [];
  for (const size of sizes) {
    const cache = createCache({
      servers: [server.url],
      namespace: `n${size}`,
      local: { maxSize: '256mb', maxAge: ttl },
    });
    const ways = Object.entries(waysToCache(cache, size)).map(([name, read]) => [
      name,
      () => microsecondsPerRead(read),
    ]);
    columns.push((await compare(Object.fromEntries(ways))).figures);
    await cache.close();
  }
  await server.stop();
  printTable(
    ['µs per feed', ...sizes.map((size) => `${size} posts`)],
    Object.keys(columns[0]).map((name) => [
      name,
      ...columns.map((column) => column[name].toFixed(name.includes('local') ? 1 : 0)),
    ]),
  );
}
