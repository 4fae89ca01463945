import type { Logger } from 'pino';
import { MemleaseError } from '../core/errors.js';

/** `cache`: the server may evict any key, so nobody can count on one. `data`: it promises to keep some. */
export type Contents = 'nothing' | 'cache' | 'data';

/** What a flush would destroy, and the flush. */
export interface Flushable {
  contents(): Promise<Contents>;
  flush(): Promise<void>;
}

const HELD_OUT =
  'may hold deleted values, and may hold data that must be kept, so it is neither read nor emptied. ' +
  'Empty its database, or set its maxmemory-policy to allkeys-lru to let the router do so, ' +
  'or give its pool neverFlush to read it as it is';

/** Decides what becomes of a server that may hold deleted values. Servers are named by their labels. */
export class FlushGuard {
  neverFlushed: ReadonlySet<string> = new Set();
  readonly #log: Logger;
  /** Each server's latest flush that a client asked for, until it is done. */
  readonly #requests = new Map<string, symbol>();
  readonly #heldOut = new Set<string>();

  constructor(log: Logger) {
    this.#log = log;
  }

  /** A client has asked for a flush by name, so the next one may destroy data. */
  noteRequest(server: string): void {
    this.#requests.set(server, Symbol());
  }

  isHeldOut(server: string): boolean {
    return this.#heldOut.has(server);
  }

  /** Rejects if the server can be neither emptied nor read. */
  async purge(server: string, reason: string, target: Flushable): Promise<void> {
    const request = this.#requests.get(server);
    if (this.neverFlushed.has(server)) {
      this.#log.error(
        { server, reason },
        'a server may hold deleted values, and neverFlush keeps it from being emptied',
      );
    } else if (request) {
      this.#log.warn({ server }, 'emptying a server, as a client asked');
      await target.flush();
      if (this.#requests.get(server) === request) this.#requests.delete(server);
    } else await this.#purgeUnasked(server, reason, target);
    this.#heldOut.delete(server);
  }

  async #purgeUnasked(server: string, reason: string, target: Flushable): Promise<void> {
    const contents = await target.contents();
    if (contents === 'nothing') return;
    if (contents === 'cache') {
      this.#log.warn({ server, reason }, 'emptying a server that may hold deleted values');
      return target.flush();
    }
    // Every probe comes here again.
    if (!this.#heldOut.has(server)) this.#log.error({ server, reason }, `a server ${HELD_OUT}`);
    this.#heldOut.add(server);
    throw new MemleaseError('UNREACHABLE', `${server} ${HELD_OUT}`);
  }
}
