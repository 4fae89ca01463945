import { copyBytes, Region } from '../../core/region.js';
import { CollectionType } from '../../engine/collections/layout.js';
import { BLOCK_BYTES } from '../../engine/collections/paged-string.js';
import { Span } from '../../engine/collections/span.js';
import { type Item, ItemType, inlineBytes, Mark } from '../../engine/item.js';
import type { Key } from '../../engine/key.js';
import { readPieces } from '../../engine/pieces.js';
import type { Shard } from '../../engine/shard.js';
import type { ReplyWriter } from '../../protocol/resp/reply.js';
import type { Data } from './data.js';
import { fail, Problem } from './errors.js';
import type { Room } from './room.js';

export const MAX_STRING_BYTES = 512 * 2 ** 20;

export function isString({ type }: Item): boolean {
  return type === ItemType.Bytes || type === CollectionType.PagedString;
}

/** String values in both their forms: plain as they were set, and paged once a long one is edited. */
export class Strings {
  readonly #data: Data;
  readonly #span = new Span();

  constructor(data: Data) {
    this.#data = data;
  }

  find(key: Key): Item | undefined {
    const item = this.#data.find(key);
    return item === undefined || isString(item) ? item : fail(Problem.WrongType);
  }

  /** The whole value, which may lie in the item. */
  get(key: Key): Span | undefined {
    const item = this.find(key);
    return item && this.whole(this.#data.shardOf(key), item);
  }

  length(key: Key): number {
    const item = this.find(key);
    return item === undefined ? 0 : this.lengthOf(this.#data.shardOf(key), item);
  }

  lengthOf(shard: Shard, item: Item): number {
    return item.type === ItemType.Bytes ? item.valueLength : this.#data.views.pagedString(shard, item).length;
  }

  whole(shard: Shard, item: Item): Span {
    if (item.type === ItemType.Bytes && !item.has(Mark.Chained)) {
      return this.#span.point(item.region, item.valueStart, item.valueLength);
    }
    const copy = new Region(Buffer.allocUnsafe(this.lengthOf(shard, item)));
    this.#copy(shard, item, 0, copy.bytes.length, copy, 0);
    return this.#span.point(copy, 0, copy.bytes.length);
  }

  reply(reply: ReplyWriter, key: Key, item: Item | undefined): void {
    if (item === undefined) return reply.null();
    const { output } = reply;
    if (item.type === ItemType.Bytes) {
      const length = item.valueLength;
      reply.beginBulk(length);
      item.copyValue(output.region, output.length, length);
      output.length += length;
      output.endLine();
    } else reply.bulk(this.whole(this.#data.shardOf(key), item));
  }

  /** A copy of a range. Zeros stand for what lies past the end. */
  read(key: Key, offset: number, length: number): Buffer {
    const shard = this.#data.shardOf(key);
    const item = shard.find(key);
    const copy = Buffer.allocUnsafe(length).fill(0);
    const stored = item === undefined ? 0 : Math.min(length, this.lengthOf(shard, item) - offset);
    if (item !== undefined && stored > 0) this.#copy(shard, item, offset, stored, new Region(copy), 0);
    return copy;
  }

  /** For `writes` calls of `write` with so many bytes in all, of which none ends past `end`. */
  needRoom(room: Room, key: Key, end: number, bytes: number, writes = 1): void {
    const shard = this.#data.shardOf(key);
    const item = shard.find(key);
    const length = item !== undefined && isString(item) ? this.lengthOf(shard, item) : 0;
    room.needEdit(key, { length, isPlain: item?.type === ItemType.Bytes, end, bytes, writes });
  }

  /** Overwrites a range of a string or an absent key, padding with zeros up to it. Returns the new length. */
  write(key: Key, offset: number, bytes: Span): number {
    const data = this.#data;
    const shard = data.shardOf(key);
    let item = shard.find(key);
    const oldLength = item === undefined ? 0 : this.lengthOf(shard, item);
    const length = Math.max(oldLength, offset + bytes.length);
    const expiresAt = item?.expiresAt ?? Number.POSITIVE_INFINITY;
    if (item?.type === ItemType.Bytes && length === oldLength && !item.has(Mark.Chained)) {
      copyBytes(bytes.source, bytes.start, item.region, item.valueStart + offset, bytes.length);
    } else if (item?.type !== CollectionType.PagedString && length <= BLOCK_BYTES) {
      const grown = Span.of(this.read(key, 0, length));
      copyBytes(bytes.source, bytes.start, grown.source, offset, bytes.length);
      data.putString(key, grown, expiresAt);
    } else {
      if (item?.type !== CollectionType.PagedString) {
        const old = Span.of(this.read(key, 0, oldLength));
        item = data.create(key, CollectionType.PagedString, expiresAt);
        data.views.pagedString(shard, item).write(0, old);
      }
      data.views.pagedString(shard, item).write(offset, bytes);
    }
    data.changed(key);
    return length;
  }

  #copy(shard: Shard, item: Item, offset: number, length: number, target: Region, to: number): void {
    if (item.type !== ItemType.Bytes) return this.#data.views.pagedString(shard, item).read(offset, length, target, to);
    const inline = inlineBytes(item.shape);
    const head = Math.max(0, Math.min(length, inline - offset));
    copyBytes(item.region, item.valueStart + offset, target, to, head);
    if (head < length)
      readPieces(shard.arena, item.firstPiece, target, to + head, length - head, offset + head - inline);
  }
}
