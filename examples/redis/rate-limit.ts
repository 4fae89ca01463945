import type { Connection } from './connect.js';

export interface Verdict {
  allowed: boolean;
  remaining: number;
  /** For a Retry-After header. */
  resetsInMs: number;
}

/** Allows each caller `limit` requests in a window that starts with their first. */
export async function checkRate(redis: Connection, caller: string, limit: number, windowMs: number): Promise<Verdict> {
  const key = `rate:${caller}`;
  // One transaction, or a crash between the first two would leave a count that never expires.
  const [count, , resetsInMs] = await redis.transaction<[number, number, number]>(
    ['INCR', key],
    ['PEXPIRE', key, windowMs, 'NX'],
    ['PTTL', key],
  );
  return { allowed: count <= limit, remaining: Math.max(0, limit - count), resetsInMs };
}
