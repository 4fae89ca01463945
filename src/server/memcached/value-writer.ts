import type { Item } from '../../engine/item.js';
import type { ItemReader } from '../../engine/shard.js';
import { Byte } from '../../protocol/memcached/line.js';
import { Reply, writeValueHeader } from '../../protocol/memcached/replies.js';
import { Command, Request } from '../../protocol/memcached/request.js';
import type { Output } from '../../protocol/output.js';

/** A data block, with room left for a line behind it. */
export function writeValue(output: Output, item: Item, length: number): void {
  output.reserve(length + Reply.LineBytes);
  item.copyValue(output.region, output.length, length);
  output.length += length;
  output.endLine();
}

/** Writes a hit of the get family. */
export class ValueWriter implements ItemReader {
  readonly #output: Output;
  #request = new Request();
  #replyStart = 0;

  constructor(output: Output) {
    this.#output = output;
  }

  for(request: Request): this {
    this.#request = request;
    this.#replyStart = this.#output.length;
    return this;
  }

  take(item: Item): void {
    const output = this.#output;
    const request = this.#request;
    const length = item.valueLength;
    writeValueHeader(output, request, item.flags, length);
    if (request.command === Command.Gets || request.command === Command.GetsAndTouch) {
      output.byte(Byte.Space);
      output.integer(item.cas);
    }
    output.endLine();
    writeValue(output, item, length);
  }

  discard(): void {
    this.#output.length = this.#replyStart;
  }
}
