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
import type { Dialect, Rewound } from '../dialect.js';
import type { Contents } from '../flush-guard.js';
import { RespBatch } from './batch.js';
import { Database, ROUTER_HISTORY_KEY } from './database.js';
import { RespSession } from './session.js';

class RespLink implements ServerLink {
  readonly #peer: Peer;
  readonly #address: ServerAddress;
  readonly #options: ConnectionOptions;
  readonly #rewound: Rewound;
  #session: Session | undefined;
  #lastHistory: string | undefined;
  #isClosed = false;

  constructor(address: ServerAddress, options: ConnectionOptions, rewound: Rewound) {
    this.#peer = peerOf(address);
    this.#address = address;
    this.#options = options;
    this.#rewound = rewound;
  }

  connection(): Connection {
    return this.#openSession().connection;
  }

  async admit(): Promise<void> {
    await this.#openSession().greeted();
  }

  contents(): Promise<Contents> {
    return this.#databaseOf(this.#openSession()).contents();
  }

  async flush(): Promise<void> {
    const session = this.#openSession();
    const { history } = await session.greeted();
    await this.#databaseOf(session).flush();
    await session.run([keepRecord(ROUTER_HISTORY_KEY, history)]);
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
        current.run([keepRecord(ROUTER_HISTORY_KEY, current.facts.history)]).catch(() => {});
      }
      return current;
    }
    this.#session = new Session(this.#peer, this.#address, this.#options, (run, { history }) =>
      this.#checkHistory(run, history),
    );
    return this.#session;
  }

  /** A server that restarted from a snapshot, or was promoted while it lagged, holds values that had been deleted. */
  async #checkHistory(run: Run, history: string): Promise<void> {
    const [recorded] = await run([['GET', ROUTER_HISTORY_KEY]]);
    if (recorded instanceof RespError) throw failureFor(this.#peer, recorded);
    const earlier = recorded?.toString() ?? this.#lastHistory ?? history;
    if (earlier !== history) await this.#rewound(new Database(this.#peer, run));
    // Only once it is dealt with, or a failure above would hide the rewind for good.
    this.#lastHistory = history;
    await run([['SET', ROUTER_HISTORY_KEY, history]]);
  }

  #databaseOf(session: Session): Database {
    return new Database(this.#peer, (commands) => session.run(commands));
  }
}

export const redisDialect: Dialect = {
  kind: 'redis',
  openLink: (address, options, rewound) => new RespLink(address, options, rewound),
  openBatch: (link, output) => new RespBatch(link, output),
  openSession: (front, client, peer) => new RespSession(front, client, peer),
};
