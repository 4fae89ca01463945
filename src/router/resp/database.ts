import { TENURE_PREFIX } from '../../core/keys.js';
import { EPOCH_KEY } from '../../core/token.js';
import { type Command, RespError, type RespReply } from '../../protocol/calls/resp.js';
import { failureFor } from '../../stores/redis/errors.js';
import type { Run } from '../../stores/redis/greeting.js';
import { HISTORY_KEY } from '../../stores/redis/history.js';
import type { Peer } from '../../transport/socket.js';
import type { Contents, Flushable } from '../flush-guard.js';

/** Apart from the library's record, which a library would bring up to date without emptying anything. */
export const ROUTER_HISTORY_KEY = 'memlease:route:run_id';

/** Routing keeps a few records on a server, and one more for each pool. A larger database is not listed. */
const MOST_RECORDS = 1000;

/** The one database that a server's URL names. */
export class Database implements Flushable {
  readonly #peer: Peer;
  readonly #run: Run;

  constructor(peer: Peer, run: Run) {
    this.#peer = peer;
    this.#run = run;
  }

  async contents(): Promise<Contents> {
    if (/^maxmemory_policy:allkeys-/m.test(String(await this.#ask(['INFO', 'memory'])))) return 'cache';
    if (Number(await this.#ask(['DBSIZE'])) > MOST_RECORDS) return 'data';
    const keys = (await this.#ask(['KEYS', '*'])) as RespReply[];
    return keys.map(String).every(isRecord) ? 'nothing' : 'data';
  }

  async flush(): Promise<void> {
    await this.#ask(['FLUSHDB', 'ASYNC']);
  }

  async #ask(command: Command): Promise<RespReply> {
    const [reply] = await this.#run([command]);
    if (reply instanceof RespError) throw failureFor(this.#peer, reply);
    return reply;
  }
}

function isRecord(key: string): boolean {
  return key === EPOCH_KEY || key === HISTORY_KEY || key === ROUTER_HISTORY_KEY || key.startsWith(TENURE_PREFIX);
}
