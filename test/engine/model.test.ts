import { randomBytes } from 'node:crypto';
import { describe, expect, it } from 'vitest';
import { Mutation } from '../../src/engine/context.js';
import { Mark } from '../../src/engine/item.js';
import { classUsageOf, statisticsOf } from '../../src/engine/statistics.js';
import { seededRandom } from '../support/random.js';
import { MB, nameOf, SCALE, TestEngine } from './support.js';

const NOISE = randomBytes(400_000);
const SPACES = [0, 0, 0, 3];

interface Entry {
  value: Buffer;
  flags: number;
  expiresAt: number;
  cas: number;
  pinned: boolean;
}

/** Holds the engine to a Map. An item may leave early only by an eviction that the mutation hook reports. */
function run(seed: number, cache: TestEngine, keyCount: number, steps: number) {
  const { engine } = cache;
  const random = seededRandom(seed);
  const below = (limit: number) => Math.floor(random() * limit);
  const model = new Map<string, Entry>();
  const lastCas = new Map<string, number>();
  const live = (id: string) => ((model.get(id)?.expiresAt ?? 0) > engine.now ? model.get(id) : undefined);
  const check = (holds: boolean, what: string) => holds || expect.fail(`seed ${seed}: ${what}`);
  engine.onMutation = (mutation, _shard, space, item) => {
    if (mutation !== Mutation.Evicted || !item) return;
    const id = `${space}/${nameOf(item)}`;
    check(model.get(id)?.pinned === false, `evicted ${id}, which is pinned or absent`);
    model.delete(id);
  };

  for (let step = 0; step < steps; step++) {
    const number = below(random() < 0.5 ? keyCount : 50);
    const name = `${number}`.padEnd(number % 97 === 0 ? 1 + (number % 2000) : number % 24, 'k');
    const space = SPACES[below(SPACES.length)];
    const id = `${space}/${name}`;
    const expiresAt = random() < 0.5 ? Infinity : engine.now + below(20_000);
    const roll = random();
    engine.now += random();
    if (roll < 0.5) {
      // The mix of sizes shifts, so that pages must change class.
      const typical = [30, 400, 60, 4200][Math.floor((step / steps) * 4)];
      const start = below(1000);
      const value = NOISE.subarray(start, start + below(random() < 0.001 ? 200_000 : typical));
      const flags = random() < 0.5 ? 0 : below(2 ** 32) | 0;
      const pinned = space === 3 && number < 20 && value.length < 5000;
      const cas = cache.put(name, value, { flags, expiresAt, marks: pinned ? Mark.Pinned : 0 }, space) ?? 0;
      check(cas > (lastCas.get(id) ?? 0), `${id} was refused, or its CAS did not rise`);
      lastCas.set(id, cas);
      model.set(id, { value, flags, expiresAt, cas, pinned });
    } else if (roll < 0.88) {
      const [found, wanted] = [cache.get(name, space), live(id)];
      const fields = ['flags', 'expiresAt', 'cas'] as const;
      check(
        fields.every((field) => found?.[field] === wanted?.[field]),
        `${id} has the wrong fields`,
      );
      check(!found || found.value.equals((wanted as Entry).value), `${id} has the wrong value`);
    } else if (roll < 0.94) {
      check(cache.locked(name, space, (shard, key) => shard.delete(key)) === !!live(id), `delete of ${id}`);
      model.delete(id);
    } else if (roll < 0.9995) {
      const entry = live(id);
      const touched = cache.locked(name, space, (shard, key) => {
        const item = shard.find(key);
        return !!item && !!shard.setExpiry(key, item, expiresAt);
      });
      check(touched === !!entry, `touch of ${id}`);
      if (entry) model.set(id, { ...entry, expiresAt });
    } else if (roll < 0.99996) cache.sweep();
    else {
      engine.flush(space);
      for (const other of model.keys()) if (other.startsWith(`${space}/`)) model.delete(other);
    }
  }

  const scanned: string[] = [];
  cache.scan((item) => scanned.push(`${item.space}/${nameOf(item)}`));
  expect(scanned.sort()).toEqual([...model.keys()].filter(live).sort());

  engine.now += 30_000;
  cache.sweep();
  expect(statisticsOf(engine, 0).items + statisticsOf(engine, 3).items).toBe([...model.keys()].filter(live).length);

  for (const space of SPACES) engine.flush(space);
  cache.sweep();
  expect(statisticsOf(engine, 0)).toMatchObject({ items: 0, itemBytes: 0 });
  expect(classUsageOf(engine.shards).filter((usage) => usage.pages + usage.freeChunks > 0)).toEqual([]);
  return statisticsOf(engine, 0);
}

describe.each(Array.from({ length: SCALE }, (_, index) => index + 1))('the engine against a model, seed %i', (seed) => {
  it('keeps everything while there is room', () => {
    const { evicted, expired } = run(seed, new TestEngine(64 * MB, { shardsPerArena: 1 }), 20_000, 50_000);
    expect(evicted).toBe(0);
    expect(expired).toBeGreaterThan(0);
  });

  it.each([
    ['one shard', 1 * MB, {}],
    ['several shards and arenas', 6 * MB, { arenas: 2, shardsPerArena: 3 }],
  ])('loses only what it evicts, in %s', (_name, bytes, shape) => {
    const { evicted, pagesCompacted } = run(seed, new TestEngine(bytes, shape), 30_000, 60_000);
    expect(evicted).toBeGreaterThan(1000);
    expect(pagesCompacted).toBeGreaterThan(10);
  });
});
