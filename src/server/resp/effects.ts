import type { Region } from '../../core/region.js';
import { Span } from '../../engine/collections/span.js';
import type { Item } from '../../engine/item.js';
import { type Bytes, ReplyWriter } from '../../protocol/resp/reply.js';
import type { Request } from '../../protocol/resp/request.js';
import { Databases } from './job.js';

/** Where one thread's writes go once they are applied: a log, a replica. */
export interface Journal {
  /** Asked before a client's write, or a transaction with one. An error, such as `READONLY ...`, refuses it. */
  refusal(): string | undefined;
  /**
   * Takes one unit of `Effects`, to be replayed all or nothing, starting in `database`. The shards of its keys are
   * locked, so units that share a key arrive in the order of their writes. `commands[0, length)` is not to be kept.
   */
  record(database: number, commands: Region, length: number): void;
  /** Replies to the writes recorded so far are about to leave this thread. No lock is held. */
  beforeReplies(): void;
}

export type Part = string | number | bigint | Bytes;

/**
 * What a command or a transaction changed, as RESP commands that make the same change whenever they are run: times are
 * absolute, and nothing is random, blocking or conditional on time. Each reads and writes one key only, its first
 * argument, so a shard can be replayed apart from the others. The exceptions are `SELECT` and `FLUSHDB`.
 */
export class Effects {
  readonly writer = new ReplyWriter();
  readonly #span = new Span();
  #firstDatabase = 0;
  #database = 0;

  /** `space` is the key's keyspace. A number is written so that it reads back exactly. */
  add(space: number, ...parts: Part[]): void {
    this.begin(space, parts.length);
    for (const part of parts) this.part(part);
  }

  /** Starts a command whose `count` parts follow one by one. */
  begin(space: number, count: number): void {
    const database = space - Databases.FirstSpace;
    if (this.writer.output.length === 0) this.#firstDatabase = database;
    else if (database !== this.#database) this.writer.structure(['SELECT', `${database}`]);
    this.#database = database;
    this.writer.array(count);
  }

  part(part: Part): void {
    if (typeof part === 'object') this.writer.bulk(part);
    else this.writer.text(`${part}`);
  }

  addRequest(space: number, request: Request): void {
    this.begin(space, request.count);
    for (let index = 0; index < request.count; index++) {
      this.part(this.#span.point(request.source, request.start(index), request.length(index)));
    }
  }

  handTo(journal: Pick<Journal, 'record'>): void {
    const { output } = this.writer;
    if (output.length === 0) return;
    journal.record(this.#firstDatabase, output.region, output.length);
    output.clear();
  }
}

export function keyOf(item: Item): Span {
  return new Span().point(item.region, item.keyStart, item.keyLength);
}
