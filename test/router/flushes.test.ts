import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { during } from '../stores/support.js';
import { describeWith } from '../support/needs.js';
import { eventually } from '../support/processes.js';
import { redisCommand } from '../support/redis.js';
import { scratchFolder } from '../support/scratch.js';
import { startRedis } from '../support/servers.js';
import { askOnce, startRouter } from './support.js';

const folder = scratchFolder();
const HELD_OUT = /"level":[^\n]*"msg":"a server may hold deleted values, and may hold data/g;

async function startDurableRedis() {
  const args = ['--dir', mkdtempSync(join(folder(), 'redis-')), '--maxmemory-policy', 'noeviction'];
  let running = await during(startRedis({ args }));
  const { port, url } = running;
  const restart = async () => {
    await running.stop();
    running = await during(startRedis({ port, args }));
  };
  return { port, url, restart };
}

describeWith(['redis-server'], 'memlease route in front of a Redis that keeps data', () => {
  it.each(['policy', 'FLUSHDB', 'neverFlush'])('holds it out after a restart, until %s', async (remedy) => {
    const server = await startDurableRedis();
    await redisCommand(server, 'SET', 'foreign', 'data');
    const router = await during(startRouter({ servers: [server.url] }));
    await redisCommand(router, 'SET', 'deleted', 'old');
    await redisCommand(server, 'SAVE');
    await redisCommand(router, 'DEL', 'deleted');
    await server.restart();
    await eventually(() => router.output().match(HELD_OUT), 'the log line');
    await router.crash();
    expect(await router.statistic('servers_down')).toBe(1);
    expect(await redisCommand(router, 'GET', 'deleted')).toBeNull();
    expect(await redisCommand(server, 'GET', 'foreign')).toBe('data');

    if (remedy === 'policy') await redisCommand(server, 'CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru');
    else if (remedy === 'FLUSHDB') await redisCommand(server, 'FLUSHDB');
    else await router.reload({ servers: [server.url], neverFlush: true });
    await router.whenDown(0);
    expect(await redisCommand(router, 'GET', 'deleted')).toBe(remedy === 'neverFlush' ? 'old' : null);
    expect(router.output().match(HELD_OUT)).toHaveLength(1);
  });

  it('reads one that comes back empty', async () => {
    const server = await startDurableRedis();
    const router = await during(startRouter({ servers: [server.url] }));
    await redisCommand(router, 'SET', 'key', 'old');
    await server.restart();
    await eventually(() => redisCommand(router, 'SET', 'key', 'new').catch(() => false), 'a write');
    expect(router.output()).not.toMatch(HELD_OUT);
  });

  it('keeps the keys of one that joins a pool, and empties it only when a client says so', async () => {
    const server = await startDurableRedis();
    const router = await during(startRouter({ servers: [`${server.url}/1`] }));
    const direct = (command: string) => askOnce(server.port, `${command}\r\n`);
    await direct('SET foreign data\r\nSELECT 2\r\nSET elsewhere data');
    const joined = { servers: [`${server.url}/1`, `${server.url}?name=newcomer`] };
    await router.reload(joined);
    await eventually(async () => (await router.statistic('spooled')) === 1, 'the flush to be spooled');
    await router.reload(joined);
    expect(await askOnce(router.port, 'DEL memlease:epoch\r\nFLUSHDB 1\r\n')).toBe(':1\r\n-ERR syntax error\r\n');
    expect(await router.statistic('servers_down')).toBe(1);
    expect(await redisCommand(server, 'GET', 'foreign')).toBe('data');

    await redisCommand(router, 'FLUSHDB', 'async');
    await router.whenDown(0);
    expect(await direct('EXISTS foreign\r\nSELECT 2\r\nEXISTS elsewhere')).toBe(':0\r\n+OK\r\n:1\r\n');
  });
});
