import { type CacheOptions, createCache } from 'memlease';

export interface Post {
  id: number;
  authorId: number;
  title: string;
  slug: string;
  likes: number;
  published: boolean;
  next: number;
}

export type Get = (id: number) => Promise<Post | undefined>;

export interface Setup {
  readonly library: keyof typeof CONTENDERS;
  readonly options: CacheOptions;
  /** Characters added to each title. With none, a post is about 135 bytes of JSON. */
  readonly padding: number;
}

export function postWith(id: number, padding: number): Post {
  const title = `Notes on caching, part ${id}${'.'.repeat(padding)}`;
  const next = (Math.imul(id, 0x9e3779b1) >>> 8) % 1_000_000;
  return { id, authorId: 100_000 + (id % 5000), title, slug: `notes-${id}`, likes: id % 977, published: true, next };
}

const TTL_SECONDS = 3600;

/** Each gives a read-through `get` with its library's default settings. */
export const CONTENDERS = {
  async memlease({ options, padding }: Setup): Promise<Get> {
    const posts = createCache(options).define('post', {
      ttl: `${TTL_SECONDS}s`,
      loadMany: async (ids: number[]) => ids.map((id) => postWith(id, padding)),
      keyOf: (post) => post.id,
    });
    return (id) => posts.get(id);
  },

  async 'node-redis'({ options, padding }: Setup): Promise<Get> {
    const { createClient } = await import('redis');
    const client = await createClient({ url: options.servers?.[0] }).connect();
    return async (id) => {
      const key = `${options.namespace}:post:${id}`;
      const hit = await client.get(key);
      if (hit !== null) return JSON.parse(hit);
      const post = postWith(id, padding);
      await client.set(key, JSON.stringify(post), { expiration: { type: 'EX', value: TTL_SECONDS } });
      return post;
    };
  },

  async BentoCache({ options, padding }: Setup): Promise<Get> {
    const { BentoCache, bentostore } = await import('bentocache');
    const { redisDriver } = await import('bentocache/drivers/redis');
    const { hostname, port } = new URL(options.servers?.[0] as string);
    const store = bentostore().useL2Layer(redisDriver({ connection: { host: hostname, port: Number(port) } }));
    const bento = new BentoCache({ default: 'redis', prefix: options.namespace, stores: { redis: store } });
    return (id) => bento.getOrSet({ key: `post:${id}`, ttl: `${TTL_SECONDS}s`, factory: () => postWith(id, padding) });
  },
};
