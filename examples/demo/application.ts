import { setTimeout as sleep } from 'node:timers/promises';
import { CACHES } from './caches.js';
import { Database, popularPost, USERS } from './database.js';

export interface Job {
  readonly cache: keyof typeof CACHES;
  readonly path: string;
  readonly port: number;
  readonly seconds: number;
}

export interface Tally {
  feeds: number;
  writes: number;
  queries: number;
  staleValues: number;
}

const READS_PER_SECOND = 200;
const WRITES_PER_SECOND = 25;

const job: Job = JSON.parse(process.argv[2]);
const db = new Database(job.path);
const cache = CACHES[job.cache](db, job.port);
const tally: Tally = { feeds: 0, writes: 0, queries: 0, staleValues: 0 };

async function readFeed(): Promise<void> {
  const promised = db.promisedLikes();
  const posts = await cache.feed(Math.floor(Math.random() * USERS));
  tally.staleValues += posts.filter((post) => post.likes < promised[post.id]).length;
  tally.feeds++;
}

async function likePost(): Promise<void> {
  const id = popularPost();
  const likes = db.like(id);
  await cache.invalidatePost(id);
  db.promise(id, likes);
  tally.writes++;
}

/** Visitors arrive at a fixed rate, whether or not the earlier ones have been served. */
async function atRate(perSecond: number, visit: () => Promise<void>): Promise<void> {
  const start = performance.now();
  const visits = new Set<Promise<unknown>>();
  for (let count = 0; count < perSecond * job.seconds; count++) {
    await sleep(Math.max(0, start + (count * 1000) / perSecond - performance.now()));
    const visiting: Promise<unknown> = visit().then(() => visits.delete(visiting));
    visits.add(visiting);
  }
  await Promise.all(visits);
}

process.on('disconnect', () => process.exit());
await Promise.all([atRate(READS_PER_SECOND, readFeed), atRate(WRITES_PER_SECOND, likePost)]);
process.send?.({ ...tally, queries: db.queries });
