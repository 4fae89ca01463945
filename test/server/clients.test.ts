import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import memjs from 'memjs';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { makeCertificate } from '../support/certificates.js';
import { describeWith, PHP_MEMCACHED, PYMEMCACHE, PYTHON } from '../support/needs.js';
import type { RunningServer } from '../support/processes.js';
import { startMemlease } from '../support/servers.js';
import { Client, serve, set } from './support.js';

const run = async (program: string, ...args: unknown[]) =>
  (await promisify(execFile)(program, args.map(String))).stdout;
const script = (name: string) => fileURLToPath(new URL(`./clients/${name}`, import.meta.url));

const folder = mkdtempSync(join(tmpdir(), 'memlease-clients-'));
const users = join(folder, 'users');
let open: RunningServer;
let locked: RunningServer;

beforeAll(async () => {
  writeFileSync(users, 'app:secret\n');
  [open, locked] = await Promise.all([startMemlease(), startMemlease({ args: ['-S', '-Y', users] })]);
});
afterAll(async () => {
  await Promise.all([open.stop(), locked.stop()]);
  rmSync(folder, { recursive: true });
});

describeWith(['memccapable'], "libmemcached's tools", () => {
  it('pass all 54 checks of memccapable', async () => {
    const report = await run('memccapable', '-h', '127.0.0.1', '-p', open.port, '-t', 20);
    expect(report.match(/\[pass]/g)).toHaveLength(54);
  });

  it('list keys with memcdump', async () => {
    await new Client(open.port).ask(`flush_all\r\n${set('short', 'x')}${set('long', 'x'.repeat(9000))}`);
    const keys = await run('memcdump', `--servers=127.0.0.1:${open.port}`);
    expect(keys.trim().split('\n').sort()).toEqual(['long', 'short']);
  });
});

describeWith([PYMEMCACHE, 'openssl'], 'pymemcache', () => {
  it('runs unchanged', async () => {
    expect(await run(PYTHON, script('pymemcache_client.py'), open.port)).toBe('done\n');
  });

  it("runs with TLS and a login, set up by memcached's flags", async () => {
    const { cert, key } = makeCertificate(folder);
    const { port } = await serve('-t', '1', '-Z', '-o', `ssl_chain_cert=${cert},ssl_key=${key}`, '-Y', users);
    expect(await run(PYTHON, script('pymemcache_client.py'), port, cert, 'app secret')).toBe('done\n');
  });
});

describeWith([PHP_MEMCACHED], "PHP's Memcached", () => {
  it.each(['text', 'binary'])('runs unchanged in the %s protocol', async (protocol) => {
    expect(await run('php', script('client.php'), open.port, protocol)).toBe('done\n');
  });

  it('logs in by SASL', async () => {
    expect(await run('php', script('client.php'), locked.port, 'binary', 'app', 'secret')).toBe('done\n');
    await expect(run('php', script('client.php'), locked.port, 'binary', 'app', 'wrong')).rejects.toThrow();
  });
});

it.each(['without', 'with'])('memjs runs unchanged %s SASL', async (sasl) => {
  const address = sasl === 'with' ? `app:secret@127.0.0.1:${locked.port}` : `127.0.0.1:${open.port}`;
  const client = memjs.Client.create(address, { timeout: 20, conntimeout: 20 });
  onTestFinished(() => client.close());
  const read = async (key: string) => (await client.get(key)).value?.toString();
  await client.flush();
  expect([await client.set('a', 'b', {}), await client.add('a', 'x', {}), await client.replace('z', 'x', {})]).toEqual([
    true,
    false,
    false,
  ]);
  await Promise.all([client.append('a', 'c'), client.touch('a', 60)]);
  expect(await read('a')).toBe('bc');
  await client.increment('n', 1, { initial: 5 });
  expect((await client.decrement('n', 2, {})).value).toBe(3);
  expect([await client.delete('a'), await read('a')]).toEqual([true, undefined]);
  expect(await new Promise((resolve) => client.stats((_error, _server, stats) => resolve(stats)))).toMatchObject({
    curr_items: '1',
  });
});
