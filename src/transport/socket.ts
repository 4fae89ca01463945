import { connect, isIP, type LookupFunction, type Socket } from 'node:net';
import type { ConnectionOptions } from 'node:tls';
import { MemleaseError, messageOf } from '../core/errors.js';
import { UnexpectedReply } from '../protocol/calls/reply.js';
import { Inbox } from './inbox.js';

export interface Peer {
  readonly host: string;
  readonly port: number;
  /** A Unix socket, which takes the place of the host and port. */
  readonly path?: string;
  /** Names the server in errors. */
  readonly label: string;
  /** Called for each connection, so that renewed certificates are picked up. */
  readonly tls?: () => ConnectionOptions;
  /** Stands in for `dns.lookup`. */
  readonly lookup?: LookupFunction;
}

export interface SocketEvents {
  connected(): void;
  /** Takes what it can of `bytes[0, end)` and returns how much. The rest is offered again with the next bytes. */
  readonly received: (bytes: Buffer, end: number) => number;
  /** The socket has failed or ended. May be called more than once. */
  failed(error: MemleaseError): void;
}

const KEEP_ALIVE_MS = 30_000;

/** Connects, resolving the name afresh. */
export function openSocket(peer: Peer, events: SocketEvents): Socket {
  const inbox = new Inbox(events.received);
  const callback = (length: number): boolean => {
    try {
      inbox.receive(length);
    } catch (error) {
      events.failed(failureOf(peer, error));
    }
    return true;
  };
  const { host, port, path, lookup } = peer;
  const options = { host, port, path, lookup, onread: { buffer: () => inbox.room(), callback } };
  const socket = peer.tls ? connectSecurely(peer, options) : connect(options);
  socket.once(peer.tls ? 'secureConnect' : 'connect', () => {
    socket.setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_MS);
    events.connected();
  });
  socket.on('error', (error) => events.failed(failureOf(peer, error)));
  socket.on('end', () => events.failed(unreachable(peer, 'closed the connection')));
  return socket;
}

function connectSecurely(peer: Peer, options: ConnectionOptions): Socket {
  const servername = isIP(peer.host) ? undefined : peer.host;
  try {
    // Loaded here so that importing the library does not pay for it.
    return process.getBuiltinModule('node:tls').connect({ servername, ...peer.tls?.(), ...options });
  } catch (error) {
    throw misconfigured(peer, `has TLS files that cannot be used: ${messageOf(error)}`);
  }
}

export function unreachable({ label }: Pick<Peer, 'label'>, problem: string): MemleaseError {
  return new MemleaseError('UNREACHABLE', `${label} ${problem}`);
}

export function misconfigured({ label }: Pick<Peer, 'label'>, problem: string): MemleaseError {
  return new MemleaseError('MISCONFIGURED', `${label} ${problem}`);
}

export function closed({ label }: Pick<Peer, 'label'>): MemleaseError {
  return new MemleaseError('CLOSED', `the connection to ${label} has been closed`);
}

/** Sorts whatever went wrong with a peer into what a later try may cure and what it will not. */
export function failureOf(peer: Peer, error: unknown): MemleaseError {
  if (error instanceof MemleaseError) return error;
  if (error instanceof UnexpectedReply) {
    if (error.temporary) return unreachable(peer, `answered ${error.message}`);
    return misconfigured(
      peer,
      `answered ${error.message}; check the URL's scheme, and the server's version and settings`,
    );
  }
  const code = (error as NodeJS.ErrnoException).code ?? messageOf(error);
  if (/CERT|^ERR_(SSL|TLS|OSSL)|^UNABLE_TO/.test(code))
    return misconfigured(peer, `failed the TLS handshake (${code})`);
  return new MemleaseError('UNREACHABLE', `${peer.label} cannot be reached (${code})`, { cause: error });
}
