import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, it, onTestFinished } from 'vitest';
import { during } from '../stores/support.js';
import { describeWith, PYMEMCACHE, PYTHON } from '../support/needs.js';
import { eventually } from '../support/processes.js';
import { redisCommand } from '../support/redis.js';
import { scratchFolder } from '../support/scratch.js';
import { startMemcached, startRedis } from '../support/servers.js';
import { numbered, startRouter, startTwemproxy, talkTo } from './support.js';

const folder = scratchFolder();
describeWith(['memcached', 'nutcracker'], 'switching over from twemproxy', () => {
  it('finds all of 100,000 keys that were stored through it', async () => {
    const servers = await Promise.all([1, 2, 3, 4, 5].map(() => during(startMemcached())));
    const keys = [...numbered(99_000), ...numbered(1000, 'cl\xc3\xa9:')];
    const { socket } = await during(talkTo(await during(startTwemproxy(servers))));
    socket.write(keys.map((key) => `set ${key} 0 0 1\r\n1\r\n`).join(''), 'latin1');
    let replies = '';
    socket.on('data', (text) => (replies += text));
    await eventually(() => replies.length === keys.length * 'STORED\r\n'.length, 'twemproxy to store them');
    const router = await during(startRouter({ servers: servers.map(({ url }) => url), placement: 'twemproxy' }));
    expect(await (await during(talkTo(router))).hits(keys)).toHaveLength(100_000);
  });
});

describeWith(['memcached', PYMEMCACHE], 'pymemcache through the router', () => {
  it('gets no error and no deleted value while servers are killed, frozen and return', async () => {
    const servers = await Promise.all([1, 2, 3].map(() => during(startMemcached({ args: ['-t', '1'] }))));
    const [first, second, gutter] = servers.map(({ url }) => url);
    const router = await during(startRouter({ servers: [first, second], gutter: [gutter], timeout: '300ms' }));
    const script = fileURLToPath(new URL('./look_aside.py', import.meta.url));
    const python = spawn(PYTHON, ['-u', script, `${router.port}`], { stdio: ['ignore', 'pipe', 'inherit'] });
    const exited = once(python, 'exit');
    onTestFinished(() => void python.kill());
    let hits = 0;
    createInterface(python.stdout).on('line', (line) => (hits += Number(line)));
    const serves = (target = hits + 100) => eventually(() => python.exitCode !== null || hits > target, 'hits');

    await serves();
    for (const [index, server] of servers.slice(0, 2).entries()) {
      server.freeze();
      await router.whenDown(1);
      await serves();
      if (index === 0) server.thaw();
      else await server.stop().then(() => during(startMemcached({ port: server.port })));
      await router.whenDown(0);
      await serves();
    }
    python.kill();
    expect(await exited).toEqual([null, 'SIGTERM']);
  });
});

describeWith(['redis-server', 'redis-cli'], 'redis-cli through the router', () => {
  it('gets no deleted value while servers are killed and return from their snapshots', async () => {
    const cache = ['--maxmemory-policy', 'allkeys-lru'];
    const start = (index: number, port?: number) =>
      during(startRedis({ port, args: [...cache, '--dir', folder(), '--dbfilename', `${index}.rdb`] }));
    const servers = await Promise.all([0, 1, 2].map((index) => start(index)));
    // Named, so that the share of each does not follow from its port.
    const [first, second, gutter] = servers.map(({ url }, index) => `${url}?name=${index}`);
    const router = await during(startRouter({ servers: [first, second], gutter: [gutter] }));
    const cli = async (...args: string[]) =>
      (await promisify(execFile)('redis-cli', ['-p', `${router.port}`, ...args])).stdout.split('\n').filter(Boolean);
    const [before, meanwhile] = [numbered(20, 'before:'), numbered(20, 'meanwhile:')];
    const keys = [...before, ...meanwhile];
    const setAll = () => cli('MSET', ...keys.flatMap((key) => [key, key]));

    for (const [index, server] of servers.slice(0, 2).entries()) {
      expect(await setAll()).toEqual(['OK']);
      await redisCommand(server, 'SAVE');
      expect(await cli('DEL', ...before)).toEqual(['20']);
      await server.stop();
      expect((await cli('MGET', ...keys)).length).toSatisfy((hits: number) => hits > 0 && hits < 20);
      expect(await cli('MSET', ...meanwhile.flatMap((key) => [key, key]))).toEqual(['OK']);
      expect(await cli('MGET', ...keys)).toEqual(meanwhile);
      expect(await cli('DEL', ...meanwhile)).toEqual(['20']);
      await start(index, server.port);
      await router.whenDown(0);
      expect(await cli('MGET', ...keys)).toEqual([]);
    }
  });
});
