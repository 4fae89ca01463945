import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { createProgram } from '../../src/cli/program.js';
import { memlease } from '../support/cli.js';
import { CLI, eventually, freePort } from '../support/processes.js';
import { scratchFolder } from '../support/scratch.js';
import { startMemlease } from '../support/servers.js';
import { parseCommandLine } from './support.js';

const folder = scratchFolder();
const TAIL = 'tail --database postgres://127.0.0.1:1/blog';

describe('sizes', () => {
  it.each([
    ['-m 512', { memoryLimit: 512 }],
    ['-m 4gb', { memoryLimit: 4096 }],
    ['-m 1.5G', { memoryLimit: 1536 }],
    ['-m 64m -I 2048', { memoryLimit: 64, maxItemSize: 2048 }],
    ['-I 512KB', { maxItemSize: 2 ** 19 }],
    ['--disk-file x --disk-size 20G --disk-index 8mb', { diskSize: 20 * 2 ** 30, diskIndex: 2 ** 23 }],
    ['--resp-port 1 --repl-backlog 1gb', { replBacklog: 1024 }],
  ])('are read as memcached and Redis write them: %s', (flags, options) => {
    expect(parseCommandLine(`serve ${flags}`)).toMatchObject(options);
  });

  it.each(['-m 1', '-m 512kb', '-m 2.5', '-m lots', '-m 2tb', '-I 1.5', '--disk-size 20'])('refuse %s', (flags) => {
    expect(() => parseCommandLine(`serve ${flags}`)).toThrow(/It must be .*(size|megabytes)/);
  });
});

it('refuses flags for replication without the port that it needs', () => {
  expect(() => parseCommandLine('serve --max-full-syncs 2')).toThrow('needs --resp-port');
});

it('says that the address of a dashboard does nothing without its port', async () => {
  const server = await startMemlease({ args: ['-t', '1', '--http-listen', '127.0.0.1'] });
  onTestFinished(async () => void (await server.stop()));
  await expect.poll(server.output).toContain('no effect without --http-port');
});

it('serves on when nobody reads its output', async () => {
  const port = await freePort();
  const child = spawn(process.execPath, [CLI, 'serve', '-p', '0', '-t', '2', '--http-port', `${port}`]);
  const exited = once(child, 'exit');
  onTestFinished(() => void child.kill('SIGKILL'));
  child.stdout.destroy();
  const isHealthy = async () => (await fetch(`http://127.0.0.1:${port}/healthz`).catch(() => undefined))?.ok;
  await eventually(async () => child.exitCode !== null || isHealthy(), 'the start');
  child.kill('SIGTERM');
  expect(await exited).toEqual([0, null]);
});

it.each([
  ['route -p 9 --cache memcached://localhost:9', "--cache: memcached://localhost:9 is this router's own address"],
  ['route -p 9 --cache redis://127.0.0.1:1 --gutter redis://127.0.0.1:9', 'own address'],
  [`${TAIL} --cache 127.0.0.1:1`, '--cache[0] must be a URL'],
  [`${TAIL} --cache memcached://127.0.0.1:1 --placement ketama`, '--placement: '],
  [`${TAIL} --config FILE`, 'cache.yaml:2: servers: a tailer needs'],
  [`${TAIL} --config FILE --namespace app`, "cannot be used with option '--namespace"],
])('%s stops with one line that names the cause', async (line, cause) => {
  const file = join(folder(), 'cache.yaml');
  writeFileSync(file, 'namespace: app\nservers: ["memory:"]\n');
  const { code, output } = await memlease(line.replace('FILE', file).split(' '), { XDG_STATE_HOME: folder() });
  expect([code, output.split('\n')]).toEqual([1, [expect.stringContaining(cause), '']]);
});

it('gives every option in the help a variable, and says so once', async () => {
  const shown = createProgram().commands.flatMap(({ options }) => options.filter(({ hidden }) => !hidden));
  expect(shown.filter(({ envVar }) => !envVar?.startsWith('MEMLEASE_'))).toEqual([]);
  expect((await memlease(['route', '--help'])).output.match(/MEMLEASE_\w+/g)).toEqual(['MEMLEASE_HTTP_PORT']);
});
