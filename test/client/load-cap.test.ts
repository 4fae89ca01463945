import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, it, onTestFinished, vi } from 'vitest';
import { internalsOf } from '../../src/client/internals.js';
import { systemClock } from '../../src/core/clock.js';
import { eventually } from '../support/processes.js';
import { gate, onEveryBackend, openCache } from './support.js';

const ttl = '1m';
const range = (length: number) => [...Array(length).keys()];

it.each([
  ['one helper that wraps itself', false],
  ['a parent that reads through its ctx a child that does not', true],
])('does not deadlock when loaders that read without their ctx hold every slot: %s', async (_, viaContext) => {
  const cache = openCache({ maxLoads: 2 });
  const memo = (key, compute) => cache.getOrLoad(key, (context) => nextTurn().then(() => compute(context)), { ttl });
  const shared = () => memo('shared', () => 0);
  const chain = (id, depth) =>
    memo([id, depth], async () => (depth > 0 ? chain(id, depth - 1) : id + (await shared())));
  const parent = (id) => memo(id, (context) => context.getOrLoad(['child', id], () => chain(id, 1), { ttl }));
  expect(await Promise.all(range(50).map((id) => (viaContext ? parent(id) : chain(id, 3))))).toEqual(range(50));
});

it('still caps what such loaders ask of the database after their inner read', async () => {
  const cache = openCache({ maxLoads: 2 });
  let [open, most] = [0, 0];
  const settings = cache.define('settings', { ttl, load: () => 0 });
  const rows = cache.define('row', {
    ttl,
    async load(id: number) {
      await settings.get(id >> 5);
      most = Math.max(most, ++open);
      await nextTurn();
      open--;
      return id;
    },
  });
  await rows.getMany(range(3));
  // A stall of the machine would count as one of the loaders, and let another through.
  using _stopped = vi.spyOn(systemClock, 'now').mockReturnValue(systemClock.now());
  most = 0;
  expect(await rows.getMany(range(100))).toEqual(range(100));
  expect(most).toBeLessThanOrEqual(3);
});

it('does not deadlock when such loaders share the promise of one inner read', async () => {
  const cache = openCache({ maxLoads: 2 });
  const held = gate();
  const inner = cache.define('inner', { ttl, load: (id: number) => (id < 0 ? held.pass().then(() => 0) : id) });
  await cache.define('outer', { ttl, load: (id: number) => inner.get(id) }).getMany(range(3));
  let sharedRead: Promise<number> | undefined;
  const load = vi.fn(async (id: number) => {
    sharedRead ??= inner.get(-1);
    return id + (await sharedRead);
  });
  const rows = cache.define('row', { ttl, load });
  const first = rows.get(0);
  await held.reached;
  const others = rows.getMany(range(10).slice(1));
  // The first has given its slot to one of the others, and must get on though they hold every slot.
  await eventually(() => load.mock.calls.length > 1, 'the next loader');
  held.open();
  expect([await first, ...(await others)]).toEqual(range(10));
});

it.each([
  ['waits for a child through its ctx', (context, { children }, id) => context.get(children, id)],
  ['has a hit without its ctx', (_, { settings }) => settings.get(0)],
])('lets only one more load at a database that hangs, though each loader also %s', async (_, read) => {
  // Timers are the only clock here, so a stall of the machine cannot make a hit look slow.
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
  onTestFinished(() => void vi.useRealTimers());
  const cache = openCache({ maxLoads: 2 });
  const hung = gate();
  const query = vi.fn(hung.pass);
  const families = {
    children: cache.define('child', { ttl, load: hung.pass }),
    settings: cache.define('settings', { ttl, load: () => 0 }),
  };
  await families.settings.get(0);
  const rows = cache.define('row', { ttl, load: (id, context) => Promise.all([query(), read(context, families, id)]) });
  const reading = rows.getMany(range(50));
  await hung.reached;
  await vi.advanceTimersByTimeAsync(5000);
  expect(query).toHaveBeenCalledTimes(3);
  hung.open();
  await Promise.all([reading, vi.advanceTimersByTimeAsync(1000)]);
});

onEveryBackend((shared) => {
  it('loads and stores a crowd of single loads, and holds leases for only a part of it at a time', async () => {
    const cache = openCache({ ...shared(), leaseTtl: '10m', maxWait: '10m' });
    const acquire = vi.spyOn(internalsOf(cache).runtime.fleet.servers[0].store, 'acquire');
    const held = gate();
    const load = vi.fn((id: number) => held.pass().then(() => id));
    const rows = cache.define('row', { ttl: '10m', load });
    const ids = range(4500);
    const reading = Promise.all(ids.map((id) => rows.get(id)));
    await held.reached;
    expect(acquire.mock.calls.map(([claims]) => claims.length)).toEqual([2000]);
    held.open();
    expect([await reading, await rows.getMany(ids)]).toEqual([ids, ids]);
    expect(load).toHaveBeenCalledTimes(ids.length);
  });
});

it('ends the wait of every part of a crowd at maxWait', async () => {
  const held = gate();
  const rows = openCache({ maxLoads: 1, maxWait: '50ms' }).define('row', { ttl, load: held.pass });
  const [first, ...others] = range(2100).map((id) => rows.get(id));
  const codes = await Promise.all(others.map((read) => read.catch(({ code }) => code)));
  expect(new Set(codes)).toEqual(new Set(['WAIT_TIMEOUT']));
  held.open();
  await first;
});
