import { describe, expect, it } from 'vitest';
import { Mark } from '../../src/engine/item.js';
import { statisticsOf } from '../../src/engine/statistics.js';
import { seededRandom } from '../support/random.js';
import { MB, TestEngine } from './support.js';

const VALUE = Buffer.alloc(200);
const REQUESTS = 250_000;

function zipfTrace(keys: number, exponent: number, scanShare: number) {
  const random = seededRandom(7);
  const power = 1 - exponent;
  return Array.from({ length: REQUESTS }, (_, index) => {
    const rank = Math.floor((random() * (keys ** power - 1) + 1) ** (1 / power));
    return `${(index % 20_000) / 20_000 < scanShare ? keys + index : rank}`.padStart(8, '0');
  });
}

/** Each policy takes a key, and says whether it was a hit. */
function lru(capacity: number) {
  const keys = new Set<string>();
  const oldest = keys.values();
  return (key: string) => {
    const isHit = keys.delete(key);
    if (keys.add(key).size > capacity) keys.delete(oldest.next().value as string);
    return isHit;
  };
}

/** S3-FIFO with exact queues: a small one of a tenth, a main one with reinsertion, and ghosts. */
function s3Fifo(capacity: number) {
  const reads = new Map<string, number>();
  const [small, main, ghosts] = [0, 1, 2].map(() => {
    const keys = new Set<string>();
    const order = keys.values();
    const shift = () => {
      const key = order.next().value as string;
      keys.delete(key);
      return key;
    };
    return { keys, shift };
  });
  return (key: string) => {
    const count = reads.get(key);
    reads.set(key, count === undefined ? 0 : Math.min(count + 1, 3));
    if (count !== undefined) return true;
    (ghosts.keys.delete(key) ? main : small).keys.add(key);
    while (reads.size > capacity) {
      const from = small.keys.size > capacity / 10 ? small : main;
      const victim = from.shift();
      const victimReads = reads.get(victim) as number;
      if (victimReads > 0) {
        reads.set(victim, victimReads - 1);
        main.keys.add(victim);
        continue;
      }
      reads.delete(victim);
      if (from === small && ghosts.keys.add(victim).size > capacity * 0.9) ghosts.shift();
    }
    return false;
  };
}

function lookAside(cache: TestEngine, value = VALUE) {
  return (key: string) => {
    cache.engine.now += 0.1;
    return cache.get(key) !== undefined || !cache.put(key, value);
  };
}

const missesOf = (trace: string[], policy: (key: string) => boolean) => trace.filter((key) => !policy(key)).length;

describe('eviction', () => {
  it.each([
    ['Zipf keys', 0],
    ['Zipf keys with scans', 0.25],
  ])('misses less than LRU, and within 1% of an exact S3-FIFO, on %s', (_name, scanShare) => {
    const trace = zipfTrace(100_000, 0.9, scanShare);
    const cache = new TestEngine(MB);
    const ours = missesOf(trace, lookAside(cache));
    const { items } = statisticsOf(cache.engine, 0);
    expect(ours).toBeLessThan(missesOf(trace, lru(items)) * 0.95);
    expect(ours).toBeLessThan(missesOf(trace, s3Fifo(items)) * 1.01);
  });

  it('keeps what has been read through a scan, however long it was idle', () => {
    const cache = new TestEngine(2 * MB);
    const request = lookAside(cache);
    const hot = Array.from({ length: 4000 }, (_, index) => `hot${index}`);
    for (const key of [...hot, ...hot]) request(key);
    cache.engine.now += 3_600_000;
    for (let index = 0; index < 40_000; index++) request(`scan${index}`);
    expect(missesOf(hot, request)).toBe(0);
  });

  it.each([
    [0, 2],
    [3, 5],
  ])('gives the memory of items read %i times to a new set of larger ones by round %i', (reads, rounds) => {
    const cache = new TestEngine(4 * MB, { shardsPerArena: 2 });
    const request = lookAside(cache);
    for (let index = 0; index < 18_000 * (1 + reads); index++) request(`old${Math.floor(index / (1 + reads))}`);
    const fresh = Array.from({ length: 900 }, (_, index) => `new${index}`);
    const misses = Array.from({ length: rounds }, () => missesOf(fresh, lookAside(cache, Buffer.alloc(3000))));
    expect(misses.at(-1)).toBeLessThan(fresh.length * 0.1);
  });

  it('prefers many small items to a large one that is asked for as often', () => {
    const cache = new TestEngine(2 * MB);
    const [small, large] = [lookAside(cache, Buffer.alloc(50)), lookAside(cache, Buffer.alloc(1500))];
    const random = seededRandom(2);
    let lateSmallMisses = 0;
    for (let request = 0; request < 90_000; request++) {
      const id = Math.floor(random() * 10_000);
      if (id % 4 === 0) large(`${id}`);
      else if (!small(`${id}`) && request >= 60_000) lateSmallMisses++;
    }
    // A policy that is blind to size holds under half of the keys, and misses over 11,000 of these.
    expect(lateSmallMisses).toBeLessThan(4000);
  });

  it('makes room for a long value from unread items, and spares their read and pinned neighbours', () => {
    const cache = new TestEngine(4 * MB);
    const tiny = Buffer.alloc(20);
    const kept = Array.from({ length: 5000 }, (_, index) => `k${index + 100_000}`);
    for (const [index, key] of kept.entries()) {
      cache.put(key, tiny, { marks: index % 2 ? Mark.Pinned : Mark.None });
      if (index % 2 === 0) cache.get(key);
      for (let filler = 0; filler < 16; filler++) cache.put(`f${index * 16 + filler + 100_000}`, tiny);
    }
    const long = Buffer.alloc(MB, 'long');
    cache.put('long', long);
    expect(cache.get('long')?.value.equals(long)).toBe(true);
    expect(kept.filter((key) => cache.get(key) === undefined)).toEqual([]);
  });

  it('reclaims short-lived items before it evicts any other', () => {
    const cache = new TestEngine(2 * MB);
    const lasting = Array.from({ length: 3000 }, (_, index) => `lasting${index}`);
    for (const key of lasting) cache.put(key, VALUE);
    for (let index = 0; index < 30_000; index++) {
      cache.put(`brief${index}`, VALUE, { expiresAt: ++cache.engine.now + 2000 });
    }
    expect(lasting.filter((key) => cache.get(key) === undefined)).toEqual([]);
  });
});
