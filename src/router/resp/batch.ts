import { MemleaseError } from '../../core/errors.js';
import type { Region } from '../../core/region.js';
import { Ascii, dataEnd, decimalAt, lineEnd, Parse, UnexpectedReply } from '../../protocol/calls/reply.js';
import { errorAt } from '../../protocol/calls/resp.js';
import { type Output, Phrase } from '../../protocol/output.js';
import type { Request } from '../../protocol/resp/request.js';
import { Batch } from '../batch.js';
import { Slice } from '../slice.js';

const enum Room {
  /** For a header, with the line endings around its data. */
  Header = 32,
  /** For the count that begins an MGET, which is known only at its end: `*257\r\n`. */
  Count = 6,
}

const MGET = new Phrase('$4\r\nMGET\r\n');
const NIL = Slice.of('$-1\r\n');

function writeCount(output: Output, count: number): void {
  output.reserve(Room.Header);
  output.byte(Ascii.Star);
  output.integer(count);
  output.endLine();
}

/** `span` may reach past the string, over further ones that already have their headers. */
export function writeBulk(output: Output, source: Region, start: number, length: number, span = length): void {
  output.reserve(span + Room.Header);
  output.byte(Ascii.Dollar);
  output.integer(length);
  output.endLine();
  output.copy(source, start, span);
  output.endLine();
}

/** Writes a command that has a key. */
export function writeRequest(output: Output, request: Request): void {
  const { source, count } = request;
  writeCount(output, count);
  const hasHeaders = request.start(1) > request.start(0) + request.length(0);
  if (hasHeaders) writeBulk(output, source, request.start(0), request.length(0), request.byteLength);
  else for (let at = 0; at < count; at++) writeBulk(output, source, request.start(at), request.length(at));
}

export class RespBatch extends Batch {
  #readStart = 0;
  #isInRead = false;
  /** Of a reply that has partly arrived: how many elements are still to come, and how many bytes are behind us. */
  #elementsLeft = 1;
  #scanned = 0;

  protected get miss(): Slice {
    return NIL;
  }

  protected writeKey(source: Region, start: number, length: number, isFirst: boolean): void {
    const { output } = this;
    if (isFirst) {
      output.reserve(Room.Header);
      this.#readStart = output.length;
      output.length += Room.Count;
      output.phrase(MGET);
    }
    writeBulk(output, source, start, length);
  }

  protected endRead(keys: number): void {
    const { output } = this;
    const header = `*${keys + 1}\r\n`;
    const { bytes } = output.region;
    bytes.copyWithin(this.#readStart + header.length, this.#readStart + Room.Count, output.length);
    bytes.write(header, this.#readStart, 'latin1');
    output.length -= Room.Count - header.length;
  }

  protected parseRead({ bytes }: Region, start: number, end: number, limit: number): boolean {
    const { bounds } = this.replies;
    if (!this.#isInRead && !this.#parseCount(bytes, start, end)) return false;
    while (bounds.length < limit * 2) {
      const next = elementEnd(bytes, start + this.parsed, end);
      if (next === Parse.Incomplete) return false;
      bounds.push(this.parsed, next - start);
      this.parsed = next - start;
    }
    this.#isInRead = false;
    return true;
  }

  protected replyEnd(bytes: Buffer, start: number, end: number): number {
    let at = start + this.#scanned;
    for (; this.#elementsLeft > 0; this.#elementsLeft--) {
      const next = elementEnd(bytes, at, end);
      if (next === Parse.Incomplete) {
        this.#scanned = at - start;
        return next;
      }
      if (bytes[at] === Ascii.Star) this.#elementsLeft += Math.max(0, decimalAt(bytes, at + 1));
      at = next;
    }
    this.#elementsLeft = 1;
    this.#scanned = 0;
    return at;
  }

  #parseCount(bytes: Buffer, start: number, end: number): boolean {
    const line = start + this.parsed;
    const next = lineEnd(bytes, line, end);
    if (next === Parse.Incomplete) return false;
    if (bytes[line] !== Ascii.Star) {
      throw new MemleaseError('UNREACHABLE', `a server answered MGET with ${errorAt(bytes, line, next).message}`);
    }
    this.parsed = next - start;
    this.#isInRead = true;
    return true;
  }
}

/** The offset after a bulk string, or after the line of anything else. A script can make a status of any length. */
function elementEnd(bytes: Buffer, start: number, end: number): number {
  if (start === end) return Parse.Incomplete;
  const type = bytes[start];
  if (type === Ascii.Plus || type === Ascii.Minus) {
    let at = start;
    while (at < end && bytes[at] !== Ascii.LineFeed) at++;
    return at < end ? at + 1 : Parse.Incomplete;
  }
  if (type !== Ascii.Dollar && type !== Ascii.Star && type !== Ascii.Colon)
    throw new UnexpectedReply(bytes, start, end);
  const next = lineEnd(bytes, start, end);
  if (next === Parse.Incomplete || type !== Ascii.Dollar || bytes[start + 1] === Ascii.Minus) return next;
  return dataEnd(bytes, start, next, decimalAt(bytes, start + 1), end);
}
