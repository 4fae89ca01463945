import { type CacheOptions, createCache, readTopologyFile } from 'memlease';
import { cachedPool } from 'memlease/mysql';
import mysql, { type RowDataPacket } from 'mysql2/promise';
import type { Deployment, Region } from './deployment.js';

export interface Post {
  title: string;
  /** Which database it was loaded from. */
  source: 'primary' | 'replica';
}

export interface Blog {
  read(id: number): Promise<Post>;
  rename(id: number, title: string): Promise<void>;
  /** Resolves once this region's tailer has dealt with everything in this region's database. */
  caughtUp(): Promise<void>;
  close(): Promise<void>;
}

/** One application process. The same code runs in every region. */
export async function openBlog(deployment: Deployment, region: Region, more: CacheOptions = {}): Promise<Blog> {
  const cache = createCache({ ...(await readTopologyFile(deployment.topologyFile)), region, ...more });
  const primary = mysql.createPool(deployment.databases.east);
  const nearby = mysql.createPool(deployment.databases[region]);
  const log = await cachedPool(nearby, cache, { ttl: '10m', maxLag: '30s', onWarning() {} });

  const posts = cache.define('post', {
    ttl: '10m',
    async load(id: number, context): Promise<Post> {
      // The row's changes, made in any region, reach this entry through this region's tailer.
      await log.dependOn(context, 'posts', { id });
      const database = context.readPrimary ? primary : nearby;
      const [[row]] = await database.query<RowDataPacket[]>('SELECT title FROM posts WHERE id = ?', [id]);
      return { title: row.title, source: context.readPrimary ? 'primary' : 'replica' };
    },
  });

  return {
    read: posts.get,
    async rename(id, title) {
      await primary.query('UPDATE posts SET title = ? WHERE id = ?', [title, id]);
      // In a replica region this leaves the marker that sends the next load to the primary.
      await posts.invalidate(id);
    },
    caughtUp: () => log.caughtUp('60s'),
    async close() {
      await Promise.all([log.end(), primary.end(), cache.close()]);
    },
  };
}
