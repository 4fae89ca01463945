import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { EPOCH_KEY } from '../../src/core/token.js';
import { slotOf } from '../../src/stores/redis/slots.js';
import { describeWith } from '../support/needs.js';
import { eventually, freePort } from '../support/processes.js';
import { type RedisCluster, redisCommand, startRedisCluster } from '../support/redis.js';
import {
  failure,
  fillOne,
  MINUTE,
  newKey,
  newKeys,
  putOne,
  readAll,
  readOne,
  retrying,
  storeAt,
  UNREACHABLE,
  win,
} from './support.js';

describeWith(['redis-server'], 'Redis Cluster', () => {
  let cluster: RedisCluster;
  beforeAll(async () => {
    cluster = await startRedisCluster();
  });
  afterAll(() => cluster.stop());

  type Node = RedisCluster['primaries'][number];
  const keyOn = (node: Node) => newKeys(100).find((key) => cluster.primaryOf(slotOf(key)) === node) as string;
  const awayFromEpoch = () => cluster.primaries.filter((node) => node !== cluster.primaryOf(slotOf(EPOCH_KEY)));

  it('computes slots as the server does', async () => {
    for (const key of ['a', '{a}b', 'a{}{b}', 'a{{b}}', '}{a', 'a{b}{c}', EPOCH_KEY, newKey()]) {
      expect(slotOf(key)).toBe(await redisCommand(cluster.primaries[0], 'CLUSTER', 'KEYSLOT', key));
    }
  });

  it('says what to write for a plain URL', async () => {
    const read = storeAt(cluster.primaries[0].url).read(['key']);
    await expect(read).rejects.toMatchObject(failure('MISCONFIGURED', `write ${cluster.url}`));
  });

  it('starts from a seed when the first node is down, and removes nothing by starting', async () => {
    const epoch = await storeAt(cluster.url).tokens([EPOCH_KEY], MINUTE);
    const late = storeAt(`redis-cluster://127.0.0.1:${await freePort()}?seed=127.0.0.1:${cluster.primaries[1].port}`);
    await late.read(newKeys(50));
    expect(await late.tokens([EPOCH_KEY], MINUTE)).toEqual(epoch);
  });

  it('follows a slot while it moves and after', async () => {
    const [source, target] = awayFromEpoch();
    const tag = keyOn(source);
    const slot = slotOf(tag);
    const [moved, staying, leased, fresh] = ['moved', 'staying', 'leased', 'fresh'].map((name) => `{${tag}}${name}`);
    const elsewhere = keyOn(target);
    const store = storeAt(cluster.url);
    const epoch = await store.tokens([EPOCH_KEY], MINUTE);
    const records = [await putOne(store, moved), await putOne(store, staying)];
    const overtaken = await win(store, leased);
    const migrate = (...keys: string[]) =>
      redisCommand(source, 'MIGRATE', '127.0.0.1', target.port, '', 0, 5000, 'KEYS', ...keys);

    await redisCommand(target, 'CLUSTER', 'SETSLOT', slot, 'IMPORTING', source.id);
    await redisCommand(source, 'CLUSTER', 'SETSLOT', slot, 'MIGRATING', target.id);
    await migrate(moved, leased);
    expect(await readAll(store, [moved, staying, leased, fresh])).toEqual([...records, 'leased', 'absent']);
    expect(await fillOne(store, overtaken)).toBe(false);
    expect(await readOne(store, leased)).toBe('absent');
    for (const grant of await store.acquire([{ key: elsewhere }, { key: fresh }], MINUTE)) {
      expect(typeof grant !== 'string' && (await fillOne(store, grant))).toBe(true);
    }
    await store.remove([moved]);

    await migrate(staying);
    for (const node of [target, source]) await redisCommand(node, 'CLUSTER', 'SETSLOT', slot, 'NODE', target.id);
    expect(await readAll(store, [moved, staying])).toEqual(['absent', records[1]]);
    expect(await store.tokens([EPOCH_KEY], MINUTE)).toEqual(epoch);
  });

  it('fails every call while one primary is silent, so that a probe finds it down', async () => {
    const [silent, healthy] = awayFromEpoch();
    const store = storeAt(cluster.url, { timeoutMs: 250 });
    await retrying(() => store.read([EPOCH_KEY]));
    silent.freeze();
    onTestFinished(() => void silent.thaw());
    await expect(store.read([keyOn(silent)])).rejects.toMatchObject(failure('UNREACHABLE', `:${silent.port})`));
    await expect(store.read([keyOn(healthy)])).rejects.toMatchObject(UNREACHABLE);
    silent.thaw();
    expect(await retrying(() => readOne(store, keyOn(silent)))).toBe('absent');
  });

  it('never returns the old epoch together with an entry from a promoted replica', async () => {
    const [primary] = awayFromEpoch();
    const replica = await cluster.addReplica(primary);
    const key = keyOn(primary);
    const [redirected, cutOff] = [storeAt(cluster.url), storeAt(cluster.url)];
    await cutOff.tokens([EPOCH_KEY], MINUTE);
    const record = await putOne(redirected, key);
    const isCopied = async () => (await redisCommand(replica, 'CLUSTER', 'COUNTKEYSINSLOT', slotOf(key))) !== 0;
    await eventually(isCopied, 'replication');

    await redisCommand(replica, 'CLUSTER', 'FAILOVER', 'TAKEOVER');
    for (const node of cluster.primaries) {
      const knows = async () =>
        new RegExp(`${replica.id} \\S+ master`).test(`${await redisCommand(node, 'CLUSTER', 'NODES')}`);
      await eventually(knows, 'the promotion');
    }
    expect(await retrying(() => readAll(redirected, [EPOCH_KEY, key]))).toEqual(['absent', record]);

    const epoch = await redirected.tokens([EPOCH_KEY], MINUTE);
    await primary.stop();
    await expect(cutOff.read([key])).rejects.toMatchObject(UNREACHABLE);
    expect(await readOne(cutOff, key)).toEqual(record);
    expect(await cutOff.tokens([EPOCH_KEY], MINUTE)).toEqual(epoch);
  });
});
