import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { expect, it, onTestFinished, vi } from 'vitest';
import { EPOCH_KEY } from '../../src/core/token.js';
import { HISTORY_KEY } from '../../src/stores/redis/history.js';
import type { Store } from '../../src/stores/store.js';
import { describeWith } from '../support/needs.js';
import { eventually } from '../support/processes.js';
import { redisCommand, startRedisWithTls } from '../support/redis.js';
import { startRelay } from '../support/relay.js';
import { startMemcached, startRedis, startValkey } from '../support/servers.js';
import {
  during,
  failure,
  fillOne,
  MINUTE,
  newRecord,
  nonceOf,
  putOne,
  readOne,
  retrying,
  startScripted,
  storeAt,
  UNREACHABLE,
  watchEvents,
  win,
} from './support.js';

const epochOf = async (store: Store) => (await retrying(() => store.tokens([EPOCH_KEY], MINUTE)))[0];

/** Makes a server the replica of one that never answers, so it keeps its data. */
async function demote(server: { port: number }) {
  await redisCommand(server, 'REPLICAOF', '127.0.0.1', (await during(startScripted([]))).port);
}

/** Makes the next call find that the connection is due its check. */
function skipASecond() {
  const now = performance.now.bind(performance);
  const spy = vi.spyOn(performance, 'now').mockImplementation(() => now() + 1000);
  onTestFinished(() => spy.mockRestore());
}

for (const [program, start] of [
  ['redis-server', startRedis],
  ['valkey-server', startValkey],
] as const) {
  describeWith([program], `the Redis store on ${program}`, () => {
    it('removes the epoch after a restart from a snapshot, and voids the leases in it', async () => {
      const folder = mkdtempSync(join(tmpdir(), 'memlease-snapshot-'));
      onTestFinished(() => rmSync(folder, { recursive: true }));
      const first = await during(start({ args: ['--dir', folder] }));
      const store = storeAt(first.url);
      const epoch = await epochOf(store);
      const revived = await putOne(store, 'entry');
      const lease = await win(store, 'leased');
      await redisCommand(first, 'SAVE');
      await store.remove(['entry', 'leased']);
      expect(await epochOf(storeAt(first.url))).toBe(epoch);

      await first.stop();
      await during(start({ port: first.port, args: ['--dir', folder] }));
      expect(await retrying(() => readOne(store, EPOCH_KEY))).toBe('absent');
      expect(await readOne(store, 'entry')).toEqual(revived);
      expect(await fillOne(store, lease)).toBe(false);
      expect(await epochOf(store)).toBe(await epochOf(storeAt(first.url)));
    });

    it('serves reads, tokens and removals when full, and gives up the leases that it cannot fill', async () => {
      const server = await during(start());
      const store = storeAt(server.url);
      const [token] = await store.tokens(['token'], MINUTE);
      const replaces = nonceOf(await putOne(store, 'entry'));
      const lease = await win(store, 'leased');
      await redisCommand(server, 'CONFIG', 'SET', 'maxmemory', '1');
      expect(await store.acquire([{ key: 'new' }, { key: 'entry', replaces }], MINUTE)).toEqual(['refused', 'refused']);
      expect(await storeAt(server.url).tokens(['token', 'new'], MINUTE)).toEqual([token, 0]);
      expect(await fillOne(store, lease)).toBe('refused');
      expect(await store.put([{ key: 'new', record: newRecord(), ttlMs: MINUTE }])).toEqual([false]);
      expect(await readOne(store, 'leased')).toBe('absent');
      await store.remove(['entry']);
      expect(await readOne(store, 'entry')).toBe('absent');
    });
  });
}

describeWith(['redis-server'], 'the Redis store', () => {
  it('fills after the server has forgotten its scripts', async () => {
    const server = await during(startRedis());
    const store = storeAt(server.url);
    await fillOne(store, await win(store, 'first'));
    await redisCommand(server, 'SCRIPT', 'FLUSH');
    expect(await fillOne(store, await win(store, 'second'))).toBe(true);
  });

  it('logs in and selects its database before a queued call, on every connection', async () => {
    const relay = await during(startRelay((await during(startRedis({ args: ['--requirepass', 'sé cret'] }))).port));
    const url = `redis://:s%C3%A9%20cret@127.0.0.1:${relay.port}`;
    const [zero, one] = [storeAt(url), storeAt(`${url}/1`)];
    await putOne(zero, 'key');
    const record = await putOne(one, 'key');
    relay.hold();
    const pending = expect(one.read(['key'])).rejects.toMatchObject(UNREACHABLE);
    await relay.whenHeld();
    relay.cut();
    relay.release();
    await pending;
    expect(await readOne(one, 'key')).toEqual(record);
  });

  it('names what is wrong with a URL, and never the password', async () => {
    const server = await during(startRedis());
    const rules = { app: '+@all', blind: '-info', confined: 'resetkeys' };
    for (const [user, rule] of Object.entries(rules)) {
      await redisCommand(server, 'ACL', 'SETUSER', user, 'on', '>secret', '~*', '+@all', rule);
    }
    const refuses = async (url: string, cause: string) => {
      const error = await storeAt(url.replace('HOST', `127.0.0.1:${server.port}`))
        .read(['key'])
        .catch((error) => error);
      expect(error).toMatchObject(failure('MISCONFIGURED', cause));
      expect(inspect(error)).not.toContain('secret');
    };
    await refuses('redis://:secret@HOST', 'has no password');
    await refuses('redis-cluster://HOST', `write ${server.url}`);
    await refuses('memcached://HOST', 'scheme');
    await redisCommand(server, 'CONFIG', 'SET', 'requirepass', 'other');
    await refuses('redis://HOST', 'needs a password');
    await refuses('redis://:secret@HOST', 'refused the user name or password');
    await refuses('redis://app:secret2@HOST', 'refused the user name or password');
    await refuses('redis://app:secret@HOST/99', 'DB index');
    await refuses('redis://blind:secret@HOST', '+info');
    await refuses('redis://confined:secret@HOST', 'NOPERM');
    expect(await readOne(storeAt(`redis://app:secret@127.0.0.1:${server.port}`), 'key')).toBe('absent');
  });

  it('drops a demoted primary, and removes the epoch on the replica that takes its address', async () => {
    const primary = await during(startRedis({ args: ['--repl-diskless-sync-delay', '0', '--dbfilename', 'unused'] }));
    const follow = ['--replicaof', '127.0.0.1', `${primary.port}`, '--repl-diskless-load', 'swapdb'];
    const replica = await during(startRedis({ args: follow }));
    const relay = await during(startRelay(primary.port, 'redis'));
    const [writer, reader] = [storeAt(relay.url), storeAt(relay.url)];
    await epochOf(writer);
    await reader.read(['key']);
    await eventually(() => redisCommand(replica, 'GET', EPOCH_KEY).catch(() => false), 'replication');
    await expect(storeAt(replica.url).read(['key'])).rejects.toMatchObject(failure('UNREACHABLE', 'replica'));

    await redisCommand(replica, 'REPLICAOF', 'NO', 'ONE');
    await demote(primary);
    relay.targetPort = replica.port;
    await expect(writer.remove(['key'])).rejects.toMatchObject(UNREACHABLE);
    expect(await readOne(writer, EPOCH_KEY)).toBe('absent');
    skipASecond();
    await expect(reader.read([EPOCH_KEY])).rejects.toMatchObject(failure('UNREACHABLE', 'replica'));
    expect(await readOne(reader, EPOCH_KEY)).toBe('absent');
  });

  it('removes the epoch of a primary that has been a replica in between', async () => {
    const server = await during(startRedis());
    const store = storeAt(server.url);
    const epoch = await epochOf(store);
    await demote(server);
    await redisCommand(server, 'REPLICAOF', 'NO', 'ONE');
    skipASecond();
    expect(await epochOf(store)).not.toBe(epoch);
  });

  it('restores an evicted record of history, so that the next process to start removes nothing', async () => {
    const server = await during(startRedis());
    const store = storeAt(server.url);
    const epoch = await epochOf(store);
    await redisCommand(server, 'DEL', HISTORY_KEY);
    skipASecond();
    await store.read(['key']);
    expect(await epochOf(storeAt(server.url))).toBe(epoch);
  });

  it('lets a user without channel rights remove keys, until someone else depends on hearing of it', async () => {
    const server = await during(startRedis());
    await redisCommand(server, 'ACL', 'SETUSER', 'app', 'on', '>secret', '~*', '+@all', 'resetchannels');
    const store = storeAt(`redis://app:secret@127.0.0.1:${server.port}`);
    const own = watchEvents(store);
    await eventually(() => own.length > 0, 'the refusal');
    expect(own).toEqual(['unsupported']);
    await putOne(store, 'key');
    await store.remove(['key']);
    expect(await readOne(store, 'key')).toBe('absent');
    const others = watchEvents(storeAt(server.url));
    await eventually(() => others.length > 0, 'the subscription');
    await expect(store.remove(['key'])).rejects.toMatchObject(failure('MISCONFIGURED', '&memlease:removed:0'));
  });

  it('reports a cut or silently dead watch, resumes, and hears only its own database', async () => {
    const server = await during(startRedis());
    const relay = await during(startRelay(server.port, 'redis'));
    const [writer, stranger] = [storeAt(server.url), storeAt(`${server.url}/1`)];
    await writer.read(['key']);
    const events = watchEvents(storeAt(relay.url, { timeoutMs: 400 }));
    const reaches = (count: number) => eventually(() => events.length >= count, `event ${count}`);
    await reaches(1);
    relay.cut();
    await reaches(3);
    relay.blackhole();
    relay.release();
    await reaches(5);
    await stranger.remove(['other']);
    await writer.remove(['key']);
    await reaches(6);
    expect(events).toEqual(['connected', 'interrupted', 'connected', 'interrupted', 'connected', 'removed key']);
  });
});

it('reports a server in protected mode', async () => {
  const server = await during(startScripted(['-DENIED Redis is running in protected mode\r\n'], 'redis'));
  await expect(storeAt(server.url).read(['key'])).rejects.toMatchObject(failure('MISCONFIGURED', 'protected mode'));
});

describeWith(['memcached'], 'a Redis URL for a memcached server', () => {
  it('is reported', async () => {
    const { port } = await during(startMemcached());
    await expect(storeAt(`redis://127.0.0.1:${port}`).read(['key'])).rejects.toMatchObject(
      failure('MISCONFIGURED', 'scheme'),
    );
  });
});

describeWith(['redis-server', 'openssl'], 'TLS', () => {
  it('refuses an unknown authority, another name and a missing file', async () => {
    const { url } = await during(startRedisWithTls());
    const refuses = (url: string, cause: string) =>
      expect(storeAt(url).read(['key'])).rejects.toMatchObject(failure('MISCONFIGURED', cause));
    await refuses(url.replace(/ca=[^&]*&/, ''), 'SELF_SIGNED');
    await refuses(url.replace('localhost', '127.0.0.1'), 'ALTNAME');
    await refuses(url.replace('key.pem', 'missing.pem'), 'missing.pem');
  });
});
