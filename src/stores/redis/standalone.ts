import type { Command, RespReply } from '../../protocol/calls/resp.js';
import { BulksParser, type BulkValues, mgetRequest } from '../../protocol/calls/resp-get.js';
import type { Values } from '../../protocol/calls/values.js';
import type { ConnectionOptions } from '../../transport/connection.js';
import { closed, type Peer } from '../../transport/socket.js';
import type { ServerAddress } from '../address.js';
import type { Answers, Deployment } from './deployment.js';
import { failureFor } from './errors.js';
import { HISTORY_KEY, keepRecord, removeEpochIfRewound } from './history.js';
import { Session } from './session.js';

/** One Redis or Valkey primary. */
export class Standalone implements Deployment {
  readonly #peer: Peer;
  readonly #address: ServerAddress;
  readonly #options: ConnectionOptions;
  #current: Session | undefined;
  #isClosed = false;

  constructor(peer: Peer, address: ServerAddress, options: ConnectionOptions) {
    this.#peer = peer;
    this.#address = address;
    this.#options = options;
  }

  read(keys: readonly string[]): Promise<Values> {
    return new Promise((resolve, reject) => {
      const finish = (values: BulkValues): void =>
        values.errors ? reject(failureFor(this.#peer, values.errors[0].error)) : resolve(values);
      this.#session().connection.send(mgetRequest(keys), new BulksParser(keys.length, 'MGET'), finish, reject);
    });
  }

  async run(_keys: readonly string[], commands: readonly Command[]): Promise<Answers> {
    const session = this.#session();
    return { replies: await session.run(commands), routeOf: () => session };
  }

  remove(keys: readonly string[], announcement: Command): Promise<RespReply[]> {
    return this.#session().run([['DEL', ...keys], announcement]);
  }

  anyPeer(): Peer {
    return this.#peer;
  }

  checkOpen(): void {
    if (this.#isClosed) throw closed(this.#peer);
  }

  close(): void {
    this.#isClosed = true;
    this.#current?.connection.destroy(closed(this.#peer));
  }

  #session(): Session {
    const current = this.#current;
    if (!current?.connection.isOpen) return this.#connect();
    if (current.facts && current.recheckIfDue()) {
      current.run([keepRecord(HISTORY_KEY, current.facts.history)]).catch(() => {});
    }
    return current;
  }

  #connect(): Session {
    this.checkOpen();
    const { database } = this.#address;
    this.#current = new Session(this.#peer, this.#address, this.#options, (run, { history }) =>
      removeEpochIfRewound(run, this.#peer, { key: HISTORY_KEY, history, database }),
    );
    return this.#current;
  }
}
