import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { accessSync, constants, readdirSync, readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { delimiter, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

export const CLI = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

/** The path of a program on PATH or in `otherFolders`, or undefined. */
export function findProgram(name: string, otherFolders: string[] = []) {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', ...otherFolders];
  return folders.map((folder) => join(folder, name)).find(isExecutable);
}

function isExecutable(path: string) {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** A port is free only until its server binds it, so each test worker has a range of its own and takes it in turn. */
const PORTS_PER_WORKER = 2500;
const FIRST_PORT = 12_000 + (Number(process.env.VITEST_POOL_ID ?? 0) % 4) * PORTS_PER_WORKER;
let portsTried = Math.floor(Math.random() * PORTS_PER_WORKER);

/**
 * A free loopback port. It lies below the range that the kernel gives to outgoing connections, so that a server can
 * restart on it, and low enough for Redis Cluster's bus at port + 10,000.
 */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = FIRST_PORT + (portsTried++ % PORTS_PER_WORKER);
    const server = createServer().listen(port, '127.0.0.1');
    try {
      await once(server, 'listening');
    } catch {
      continue;
    }
    await once(server.close(), 'close');
    return port;
  }
}

/** Polls until `check` gives something truthy, and returns it. For conditions that no event announces. */
export async function eventually<T>(check: () => T | Promise<T>, what: string, timeoutMs = 20_000) {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    const result = await check();
    if (result) return result;
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${what}`);
    await sleep(10);
  }
}

function accepts(port: number | string) {
  return new Promise<boolean>((resolve) => {
    const socket = typeof port === 'string' ? connect(port) : connect(port, '127.0.0.1');
    socket.on('connect', () => resolve(!!socket.destroy())).on('error', () => resolve(false));
  });
}

/** A signal takes a moment to reach every thread, and one that still runs can answer a request. */
function freeze(pid: number) {
  process.kill(pid, 'SIGSTOP');
  const threads = `/proc/${pid}/task`;
  const isRunning = (thread: string) => {
    try {
      return !/\) [TZ] /.test(readFileSync(`${threads}/${thread}/stat`, 'latin1'));
    } catch {
      // It ended after it was listed.
      return false;
    }
  };
  const nap = new Int32Array(new SharedArrayBuffer(4));
  do Atomics.wait(nap, 0, 0, 2);
  while (process.platform === 'linux' && readdirSync(threads).some(isRunning));
}

export type RunningServer = Awaited<ReturnType<typeof startServer<number>>>;

/** What our commands print once all their ports and threads are ready. One open port does not tell that. */
const READY_LINE = /^(memlease \S+ is (serving|routing)|The dashboard is at) .*\n/m;

/** Starts a program and waits until it is ready for connections on `port`, which may be a Unix socket's path. */
export async function startServer<Port extends number | string>(
  program: string,
  args: string[],
  port: Port,
  scheme: string,
) {
  const child = spawn(program, args, { stdio: ['ignore', 'pipe', 'pipe'] });
  // Not 'exit', which can come before the last of the output.
  const closed = once(child, 'close');
  const killOnExit = () => child.kill('SIGKILL');
  process.setMaxListeners(0).once('exit', killOnExit);
  child.once('exit', () => process.off('exit', killOnExit));
  let output = '';
  for (const stream of [child.stdout, child.stderr]) {
    stream.on('data', (chunk) => {
      output = (output + chunk).slice(-65_536);
    });
  }
  await eventually(
    async () => {
      if ((child.exitCode ?? child.signalCode) === null)
        return args.includes(CLI) ? READY_LINE.test(output) : accepts(port);
      const [code, signal] = await closed;
      throw new Error(`${program} exited with ${code ?? signal}: ${output}`);
    },
    `${program} on port ${port}`,
    60_000,
  );
  return {
    port,
    url: `${scheme}://127.0.0.1:${port}`,
    pid: child.pid as number,
    output: () => output,
    freeze: () => freeze(child.pid as number),
    thaw: () => child.kill('SIGCONT'),
    /** Resolves with the exit code. */
    async stop(signal: NodeJS.Signals = 'SIGKILL'): Promise<number | null> {
      child.kill(signal);
      return (await closed)[0];
    },
  };
}

/** The resident memory of a process, now or at its peak. Linux only. */
export function residentBytes(pid: number, field: 'VmRSS' | 'VmHWM' = 'VmRSS') {
  return Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'latin1'))?.[1]) * 1024;
}
