import memjs from 'memjs';
import { createCache } from 'memlease';
import type { Database, Post } from './database.js';

export interface FeedCache {
  feed(user: number): Promise<Post[]>;
  invalidatePost(id: number): Promise<unknown>;
}

/** Look-aside as it is usually written: get, load on a miss, set. */
function plain(db: Database, port: number): FeedCache {
  const client = memjs.Client.create(`127.0.0.1:${port}`, { timeout: 30 });
  async function getOrLoad<Value>(key: string, load: () => Promise<Value>): Promise<Value> {
    const hit = await client.get(key);
    if (hit.value) return JSON.parse(hit.value.toString());
    const value = await load();
    await client.set(key, JSON.stringify(value), { expires: 600 });
    return value;
  }
  const post = (id: number): Promise<Post> => getOrLoad(`post:${id}`, async () => (await db.postsById([id]))[0]);
  return {
    feed: async (user) => Promise.all((await getOrLoad(`feed:${user}`, () => db.feedIds(user))).map(post)),
    invalidatePost: (id) => client.delete(`post:${id}`),
  };
}

function memlease(db: Database, port: number): FeedCache {
  const cache = createCache({ servers: [`memcached://127.0.0.1:${port}`], timeout: '30s' });
  const posts = cache.define('post', {
    ttl: '10m',
    loadMany: (ids: number[]) => db.postsById(ids),
    keyOf: (post) => post.id,
  });
  const feeds = cache.define('feed', { ttl: '10m', load: (user: number) => db.feedIds(user) });
  return {
    feed: async (user) => (await posts.getMany(await feeds.get(user))) as Post[],
    invalidatePost: (id) => posts.invalidate(id),
  };
}

export const CACHES = { 'get, load, set': plain, memlease };
