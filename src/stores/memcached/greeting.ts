import { lineEnd, Parse, ReplyList, UnexpectedReply } from '../../protocol/calls/reply.js';
import type { ConnectionOptions } from '../../transport/connection.js';
import { misconfigured, type Peer } from '../../transport/socket.js';
import type { Credentials } from '../address.js';

const DEFAULT_USER = 'default';

/** Our server then shows leases to `get`, as stock memcached always does, so that waiting on one costs one read. */
const SHOW_LEASES = 'mn N\r\n';

/** memcached's text login is a `set`. A server without passwords takes it for one, so it has expired already. */
export function loginRequest(credentials: Credentials | undefined): string {
  if (!credentials) return '';
  const value = Buffer.from(`${credentials.username ?? DEFAULT_USER} ${credentials.password}`).toString('latin1');
  return `set memlease:#login 0 -1 ${value.length}\r\n${value}\r\n`;
}

/** Makes each new connection log in, if there are credentials. */
export function withLogin(options: ConnectionOptions, peer: Peer, credentials?: Credentials): ConnectionOptions {
  if (!credentials) return options;
  return { ...options, greet: async (ask) => void (await ask(loginRequest(credentials), new Welcome(peer, 'STORED'))) };
}

/** Makes each new connection log in, and ask to see leases. */
export function withGreeting(options: ConnectionOptions, peer: Peer, credentials?: Credentials): ConnectionOptions {
  const logIn = withLogin(options, peer, credentials).greet;
  return {
    ...options,
    async greet(ask) {
      await logIn?.(ask);
      // Not awaited, which spares a round trip. A wrong reply ends the connection, and its calls report why.
      ask(SHOW_LEASES, new Welcome(peer, 'MN')).catch(() => {});
    },
  };
}

/** Takes one line, which must be the expected one. */
class Welcome extends ReplyList<string> {
  readonly #peer: Peer;
  readonly #expected: string;

  constructor(peer: Peer, expected: string) {
    super(1);
    this.#peer = peer;
    this.#expected = expected;
  }

  protected parseOne(bytes: Buffer, start: number, end: number): number {
    const next = lineEnd(bytes, start, end);
    if (next === Parse.Incomplete) return next;
    const line = bytes.toString('latin1', start, next - 2);
    if (line === 'CLIENT_ERROR unauthenticated') throw misconfigured(this.#peer, 'needs a password; put it in the URL');
    if (/^CLIENT_ERROR .*authentication/.test(line)) {
      throw misconfigured(this.#peer, 'refused the user name or password in its URL');
    }
    if (line !== this.#expected) throw new UnexpectedReply(bytes, start, end);
    this.replies.push(line);
    return next;
  }
}
