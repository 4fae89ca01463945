import { spawnSync } from 'node:child_process';
import { afterAll, beforeAll, beforeEach, expect, it } from 'vitest';
import { during } from '../stores/support.js';
import { describeWith } from '../support/needs.js';
import { CLI, freePort, type RunningServer, startServer } from '../support/processes.js';
import { scratchFolder } from '../support/scratch.js';
import { startMemcached } from '../support/servers.js';
import { askOnce, numbered, severable, startRouter, talkTo } from './support.js';

const folder = scratchFolder();

describeWith(['memcached'], 'starting and reloading memlease route', () => {
  let servers: RunningServer[];
  let [a, b, c] = ['', '', ''];
  const keys = numbered(300);
  beforeAll(async () => {
    servers = await Promise.all([1, 2, 3].map(() => startMemcached()));
    [a, b, c] = servers.map(({ url }) => url);
  });
  beforeEach(async () => void (await Promise.all(servers.map(({ port }) => askOnce(port, 'flush_all\r\n')))));
  afterAll(() => Promise.all(servers.map((server) => server.stop())));

  it('keeps connections, values and leases under traffic, and the old topology after a bad file', async () => {
    const router = await during(startRouter({ servers: [a] }));
    const [client, busy] = [await during(talkTo(router)), await during(talkTo(router))];
    await client.fill(keys);
    const lease = /c(\d+) W/.exec(await client.ask('mg leased c N30'))?.[1];
    let isReloading = true;
    const traffic = (async () => {
      while (isReloading) expect(await busy.hits(keys)).toEqual(keys);
    })();
    await router.reload({ servers: [a], gutter: [b], pools: { new: { prefixes: ['new:'], servers: [c] } } });
    await router.reload(`servers:\n  - ${a}\ntimeout: soon`);
    await router.reload({ servers: ['redis://127.0.0.1:1'] });
    isReloading = false;
    await traffic;
    expect(router.output()).toMatch(/topology\.json:3: timeout must be a positive duration/);
    expect(router.output()).toContain('this router speaks the memcached protocol');
    expect(await client.ask(`ms leased 1 C${lease}\r\n1`)).toBe('HD');
    await client.set('new:1', 'v');
    expect(await askOnce(servers[2].port, 'mg new:1 v\r\n')).toBe('VA 1\r\nv\r\n');
  });

  it('revives no deleted value when keys move away and come back, by any road', async () => {
    const home = { servers: [a, b] };
    const router = await during(startRouter(home));
    let client = await during(talkTo(router));
    const deleteAll = () => client.ask(keys.map((key) => `delete ${key}`).join('\r\n'));
    const trips = [
      { servers: [a, b, c] },
      { servers: [a] },
      { servers: [c] },
      { ...home, placement: 'twemproxy' as const },
      { ...home, pools: { other: { prefixes: ['key:1'], servers: [c] } } },
    ];
    for (const away of trips) {
      await client.fill(keys);
      await router.reload(away);
      await deleteAll();
      await router.reload(home);
      expect(await client.hits(keys), JSON.stringify(away)).toEqual([]);
    }

    await client.fill(keys);
    await router.reload({ servers: [c] });
    await deleteAll();
    await router.crash(undefined, home);
    client = await during(talkTo(router));
    expect(await client.hits(keys)).toEqual([]);
  });

  it('stays warm when a server joins or leaves, and keeps what is spooled', async () => {
    const relay = await during(severable(servers[0]));
    const router = await during(startRouter({ servers: [relay.url, b, c] }));
    const client = await during(talkTo(router));
    await client.fill(keys);
    const held = await Promise.all(servers.map(async (server) => (await during(talkTo(server))).hits(keys)));
    relay.sever();
    await client.ask(`delete ${held[0][0]}`);
    await router.reload({ servers: [relay.url, b] });
    relay.heal();
    await router.whenDown(0);
    expect(new Set(await client.hits(keys))).toEqual(new Set([...held[0].slice(1), ...held[1]]));
    await router.reload({ servers: [relay.url, b, c] });
    expect(await client.hits(held[1])).toEqual(held[1]);
    expect(await client.hits(held[2])).toEqual([]);
  });

  it('writes to its own cluster and invalidates the others, except when it fills a lease', async () => {
    const clusters = { warm: { servers: [a] }, cold: { servers: [b], warmFrom: 'warm' } };
    const client = await during(talkTo(await during(startRouter({ clusters, cluster: 'cold' }))));
    const warm = await during(talkTo(servers[0]));
    await warm.fill(['written', 'deleted', 'filled']);
    await client.ask('set written 0 0 1\r\n1\r\ndelete deleted');
    const lease = /c(\d+) W/.exec(await client.ask('mg filled c N30'))?.[1];
    const renewed = /c(\d+)/.exec(await client.ask(`ms filled 0 C${lease} T30 c\r\n`))?.[1];
    await client.ask(`ms filled 1 C${renewed}\r\n1`);
    expect(await warm.hits(['written', 'deleted', 'filled'])).toEqual(['filled']);
    expect([await client.get('written'), await client.get('filled')]).toEqual(['1', '1']);
  });

  it('starts from flags, and stops cleanly', async () => {
    const port = await freePort();
    const args = [CLI, 'route', '--port', `${port}`, '--cache', `${a},${b}`, '--gutter', c, '--spool', folder()];
    const router = await during(startServer(process.execPath, args, port, 'memcached'));
    expect(await askOnce(port, 'set k 0 0 1\r\n1\r\nstats\r\n')).toMatch(/^STORED.*STAT servers 3\r/s);
    expect(await router.stop('SIGTERM')).toBe(0);
  });

  it.each([
    [[], 'with --cache or --config'],
    [['--cache', 'memcached://127.0.0.1:1,127.0.0.1:2'], '--cache[1] must be a URL'],
    [['--cache', 'memcached://127.0.0.1:1', '--gutter', 'redis://127.0.0.1:2'], 'redis://127.0.0.1:2 does not'],
  ])('refuses %j in one line', (args, complaint) => {
    const { status, stderr } = spawnSync(process.execPath, [CLI, 'route', '--spool', folder(), ...args]);
    expect(`${stderr}`).toMatch(/^memlease: [^\n]+\n$/);
    expect(`${stderr}`).toContain(complaint);
    expect(status).toBe(1);
  });
});
