// Node 20 has no public way to give an accepted socket an `onread` buffer, or to spread one port's connections over
// threads. Both need the handles beneath `node:net`, and this file is the only one that touches them.
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import net from 'node:net';
import { getSystemErrorName } from 'node:util';
import { MemleaseError } from '../../core/errors.js';

const BACKLOG = 4096;

interface Handle {
  readonly fd: number;
  onconnection(status: number, accepted: Handle): void;
  getsockname(address: { port?: number }): number;
  listen(backlog: number): number;
  readStart(): number;
  readStop(): number;
}

interface Internals {
  _createServerHandle(address: string, port: number, family: number): Handle | number;
}

const REASONS: Record<string, string> = {
  EADDRINUSE: 'the port is in use',
  EACCES: 'permission denied',
  EADDRNOTAVAIL: 'this machine has no such address',
  ENOTFOUND: 'the host name is unknown',
};

/** A socket that is bound, for `Listener`s to listen on. It stays open for as long as the process lives. */
export interface BoundPort {
  readonly handle: { readonly fd: number };
  readonly port: number;
}

export function listenError(host: string, port: number, code: string): MemleaseError {
  return new MemleaseError('INVALID_OPTION', `cannot listen on ${host}:${port}: ${REASONS[code] ?? code}`);
}

export async function bindPort(host: string, port: number): Promise<BoundPort> {
  const { address, family } = await lookup(host).catch((error) => {
    throw listenError(host, port, error.code);
  });
  const handle = (net as unknown as Internals)._createServerHandle(address, port, family);
  if (typeof handle === 'number') throw listenError(host, port, getSystemErrorName(handle));
  const bound = { port };
  // libuv keeps quiet about a port in use until the next call.
  const status = handle.getsockname(bound);
  if (status !== 0) throw listenError(host, port, getSystemErrorName(status));
  return { handle, port: bound.port };
}

/** Given a new socket, which reads into the listener's buffer, returns what to call with the length of each read. */
export type Acceptor = (socket: net.Socket, descriptor: number) => (length: number) => void;

/** One thread's ear on a port that all threads share. */
export class Listener {
  readonly #handle: Handle;
  #isAccepting = true;

  private constructor(handle: Handle) {
    this.#handle = handle;
  }

  /** `socket` is a bound handle, or an object with only its descriptor, which is what `setAccepting` needs. */
  static async open(socket: { readonly fd: number }, buffer: Buffer, accept: Acceptor): Promise<Listener> {
    const server = net.createServer().listen(socket, BACKLOG);
    await once(server, 'listening');
    const handle = (server as unknown as { _handle: Handle })._handle;
    handle.onconnection = (status, accepted) => {
      // A failure, such as running out of descriptors, has already cost that client its connection.
      if (status === 0) adopt(accepted, buffer, accept);
    };
    return new Listener(handle);
  }

  /** Closing would close the descriptor for every thread. Stopping a read only takes it out of this one's poll. */
  setAccepting(isAccepting: boolean): void {
    if (isAccepting === this.#isAccepting) return;
    this.#isAccepting = isAccepting;
    if (isAccepting) this.#handle.listen(BACKLOG);
    else if (this.#handle.readStart() === 0) this.#handle.readStop();
  }
}

function adopt(handle: Handle, buffer: Buffer, accept: Acceptor): void {
  const onread = { buffer, callback: (length: number): void => receive(length) };
  const options = { handle, onread, allowHalfOpen: true };
  const socket = new net.Socket(options as net.SocketConstructorOpts).setNoDelay().setKeepAlive(true, 60_000);
  const receive = accept(socket, handle.fd);
  socket.resume();
}
