import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { openSync, readdirSync, realpathSync, rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';

const LOCK_NAME = /^lock-[\da-f]{12}$/;
/** On macOS and the BSDs. */
const LONGEST_SOCKET_PATH = 103;
const IN_USE = 'another server is using it';

/**
 * Keeps other servers out of the folder for as long as this process lives, or throws.
 *
 * Node has no `flock`, and a process id means nothing in another container. A listening socket in the folder does: the
 * system closes it however the process ends. Each server makes its own before it looks for others, so of two that start
 * together, at least one sees the other.
 */
export async function lockFolder(folder: string): Promise<void> {
  if (process.platform === 'win32') return lockByPipe(folder);
  const own = `lock-${randomBytes(6).toString('hex')}`;
  // A socket's path has a short limit, which the folder's descriptor gets around.
  const base = process.platform === 'linux' ? `/proc/self/fd/${openSync(folder, 'r')}` : folder;
  if (Buffer.byteLength(join(base, own)) > LONGEST_SOCKET_PATH) throw new Error('its path is too long for its lock');
  await listenAt(join(base, own));
  process.on('exit', () => rmSync(join(folder, own), { force: true }));
  for (const name of readdirSync(folder).filter((name) => name !== own && LOCK_NAME.test(name))) {
    if (await isAlive(join(base, name))) throw new Error(IN_USE);
    rmSync(join(folder, name), { force: true });
  }
}

async function lockByPipe(folder: string): Promise<void> {
  const name = createHash('sha256').update(realpathSync.native(folder)).digest('hex');
  await listenAt(`\\\\.\\pipe\\memlease-${name}`).catch((error) => {
    throw error.code === 'EADDRINUSE' ? new Error(IN_USE) : error;
  });
}

async function listenAt(path: string): Promise<void> {
  const server = createServer((socket) => socket.destroy());
  await once(server.listen(path).unref(), 'listening');
}

function isAlive(path: string): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect(path, () => resolve(Boolean(socket.destroy())));
    socket.on('error', ({ code }: NodeJS.ErrnoException) => resolve(code !== 'ECONNREFUSED' && code !== 'ENOENT'));
  });
}
