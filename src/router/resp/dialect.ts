import { RespError } from '../../protocol/calls/resp.js';
import type { ServerAddress } from '../../stores/address.js';
import { peerOf } from '../../stores/open.js';
import { failureFor } from '../../stores/redis/errors.js';
import type { Run } from '../../stores/redis/greeting.js';
import { keepRecord } from '../../stores/redis/history.js';
import { Session } from '../../stores/redis/session.js';
import type { Connection, ConnectionOptions } from '../../transport/connection.js';
import { closed, type Peer } from '../../transport/socket.js';
import type { ServerLink } from '../batch.js';
import type { Dialect } from '../dialect.js';
import { RespBatch } from './batch.js';
import { RespSession } from './session.js';

/** Apart from the library's record, which a library would bring up to date without emptying anything. */
const HISTORY_KEY = 'memlease:route:run_id';

class RespLink implements ServerLink {
  readonly #peer: Peer;
  readonly #address: ServerAddress;
  readonly #options: ConnectionOptions;
  readonly #rewound: () => boolean;
  #session: Session | undefined;
  #lastHistory: string | undefined;
  #isClosed = false;

  constructor(address: ServerAddress, options: ConnectionOptions, rewound: () => boolean) {
    this.#peer = peerOf(address);
    this.#address = address;
    this.#options = options;
    this.#rewound = rewound;
  }

  connection(): Connection {
    return this.#openSession().connection;
  }

  async flush(): Promise<void> {
    const session = this.#openSession();
    const { history } = await session.greeted();
    await this.#empty((commands) => session.run(commands));
    await session.run([keepRecord(HISTORY_KEY, history)]);
  }

  close(): void {
    this.#isClosed = true;
    this.#session?.connection.destroy(closed(this.#peer));
  }

  #openSession(): Session {
    if (this.#isClosed) throw closed(this.#peer);
    const current = this.#session;
    if (current?.connection.isOpen) {
      if (current.facts && current.recheckIfDue()) {
        current.run([keepRecord(HISTORY_KEY, current.facts.history)]).catch(() => {});
      }
      return current;
    }
    this.#session = new Session(this.#peer, this.#address, this.#options, (run, { history }) =>
      this.#emptyIfRewound(run, history),
    );
    return this.#session;
  }

  /** A server that restarted from a snapshot, or was promoted while it lagged, holds values that had been deleted. */
  async #emptyIfRewound(run: Run, history: string): Promise<void> {
    const [recorded] = await run([['GET', HISTORY_KEY]]);
    if (recorded instanceof RespError) throw failureFor(this.#peer, recorded);
    const earlier = recorded?.toString() ?? this.#lastHistory ?? history;
    if (earlier !== history && this.#rewound()) await this.#empty(run);
    // Only once it is empty, or a failure above would hide the rewind for good.
    this.#lastHistory = history;
    await run([['SET', HISTORY_KEY, history]]);
  }

  async #empty(run: Run): Promise<void> {
    const [reply] = await run([['FLUSHDB', 'ASYNC']]);
    if (reply instanceof RespError) throw failureFor(this.#peer, reply);
  }
}

export const redisDialect: Dialect = {
  kind: 'redis',
  openLink: (address, options, rewound) => new RespLink(address, options, rewound),
  openBatch: (link, output) => new RespBatch(link, output),
  openSession: (front, client, peer) => new RespSession(front, client, peer),
};
