import { spawnSync } from 'node:child_process';
import { describe, expect, it } from 'vitest';
import { CLI, eventually } from '../support/processes.js';
import { startMemlease } from '../support/servers.js';
import { Client, deafClient, hit, serve, set, times } from './support.js';

const run = (...args: string[]) =>
  spawnSync(process.execPath, [CLI, 'serve', ...args], { encoding: 'utf8', timeout: 20_000 });

async function connectEach(port: number, count: number) {
  const clients: Client[] = [];
  while (clients.length < count) {
    clients.push(new Client(port));
    await clients[clients.length - 1].ask('');
  }
  return clients;
}

describe('memlease serve', () => {
  it.each(['SIGINT', 'SIGTERM'] as const)('stops cleanly on %s, with clients connected', async (signal) => {
    const server = await serve('-t', '3');
    const clients = await connectEach(server.port, 4);
    expect(await server.stop(signal)).toBe(0);
    await Promise.all(clients.map((client) => client.closed));
    expect(server.output()).toMatch(/^memlease \S+ is serving memcached:\/\/127\.0\.0\.1:\d+ \(64 MB, 3 threads\)\n$/);
  });

  it('names a wrong option or a port in use, in one line', async () => {
    const { port } = await serve();
    const cases = [
      [['--port', `${port}`], `127.0.0.1:${port}: the port is in use`],
      [['--port', '70000'], 'from 0 to 65535'],
      [['-m', 'lots'], '--memory-limit'],
      [['--listen', ''], '--listen'],
      [['--thread', '2'], "unknown option '--thread'"],
    ] as const;
    for (const [args, cause] of cases) {
      const { status, stderr } = run(...args);
      expect([status, stderr.split('\n')]).toEqual([1, [expect.stringContaining(cause), '']]);
    }
  });

  it('spreads connections over threads that share one cache', async () => {
    const clients = await connectEach((await serve('-t', '3')).port, 24);
    for (const count of Object.values(await clients[0].stats('threads'))) expect(count).toBeGreaterThan(3);
    await clients[0].ask(set('n', '0'));
    const leases = await Promise.all(
      clients.map((client) => client.ask(`${'incr n 1 noreply\r\n'.repeat(500)}mg hot N30\r\n`)),
    );
    expect(leases.filter((reply) => reply === 'HD W\r\n')).toHaveLength(1);
    expect(await clients[1].ask('get n\r\n')).toBe(`${hit('n', '12000')}END\r\n`);
    expect(await clients[2].stats()).toMatchObject({ incr_hits: 12_000, curr_items: 2, cmd_set: 1, threads: 3 });
  });

  it('never repeats a CAS value after a restart', async () => {
    const casOf = async (port: number) => Number(/c(\d+)/.exec(await new Client(port).ask('mg a c N30\r\n'))?.[1]);
    const first = await startMemlease();
    const before = await casOf(first.port);
    await first.stop();
    expect(await casOf((await serve()).port)).toBeGreaterThan(before);
  });

  it('reclaims expired items that nobody reads, and flushes after a delay', async () => {
    const client = new Client((await serve()).port);
    await client.ask(times(5000, (index) => `set short${index} 0 1 1 noreply\r\nx\r\n`) + set('kept', 'x'));
    await eventually(async () => (await client.stats()).curr_items === 1, 'the sweep');
    expect(await client.ask('flush_all 1\r\nmg kept\r\n')).toBe('OK\r\nHD\r\n');
    await eventually(async () => (await client.stats()).bytes === 0, 'the flush');
  });

  it('answers all that a client sent before it closed its side', async () => {
    const client = new Client((await serve()).port);
    const value = 'v'.repeat(2 ** 20);
    client.socket.end(`${set('big', value)}${'get big\r\n'.repeat(12)}`);
    await client.closed;
    expect(client.received === `STORED\r\n${`${hit('big', value)}END\r\n`.repeat(12)}`).toBe(true);
  });
});

describe('watch invalidations', () => {
  it('reports every delete and flush, from any thread', async () => {
    const clients = await connectEach((await serve('-t', '2')).port, 6);
    const watchers = clients.slice(0, 2);
    for (const watcher of watchers) expect(await watcher.ask('watch invalidations\r\n')).toBe('OK\r\n');
    for (const client of clients.slice(2)) {
      await client.ask(`${set('a', 'x')}md a I\r\ndelete a\r\nmd none q\r\nmd YQpi b\r\nflush_all\r\n`);
      for (const watcher of watchers) {
        expect(await watcher.until('FLUSH\r\n')).toBe('DEL a\r\nDEL a\r\nDEL none\r\nDEL YQpi b\r\nFLUSH\r\n');
      }
    }
  });

  it('closes a watcher that falls behind', async () => {
    const { port } = await serve();
    await deafClient(port, 'watch invalidations\r\n');
    const client = new Client(port);
    const deletes = `delete ${'k'.repeat(250)} noreply\r\n`.repeat(10_000);
    await eventually(async () => {
      await client.ask(deletes);
      return (await client.stats()).dropped_connections === 1;
    }, 'the watcher to be dropped');
  });
});
