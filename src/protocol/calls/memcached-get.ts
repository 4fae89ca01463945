import { Ascii, dataEnd, decimalAt, lineEnd, Parse, type ReplyParser, UnexpectedReply } from './reply.js';
import { emptyValues, keepBytes, Value, type Values } from './values.js';

const enum Get {
  /** Keeps a line of the longest keys under 64 KB. */
  KeysPerLine = 256,
  /** The length of `VALUE `. */
  KeyOffset = 6,
  /** The length of `END\r\n`. */
  EndLength = 5,
  LetterV = 86,
  LetterE = 69,
  LetterN = 78,
  LetterD = 68,
}

export function getRequest(keys: readonly string[]): string {
  if (keys.length <= Get.KeysPerLine) return `get ${keys.join(' ')}\r\n`;
  let request = '';
  for (let first = 0; first < keys.length; first += Get.KeysPerLine) {
    request += getRequest(keys.slice(first, first + Get.KeysPerLine));
  }
  return request;
}

export interface GetValues extends Values {
  /** The index and client flags of each value whose flags are not the usual ones. */
  unusual: { index: number; flags: number }[] | undefined;
}

/** The reply to `getRequest(keys)`. Hits come in the order asked and misses are left out, so keys are matched in turn. */
export class GetParser implements ReplyParser<GetValues> {
  readonly #keys: readonly string[];
  readonly #usualFlags: number;
  readonly #values: GetValues;
  #parsed = 0;
  #index = 0;
  /** The index after the last key of the request line being answered. */
  #lineLimit: number;

  constructor(keys: readonly string[], usualFlags: number) {
    this.#keys = keys;
    this.#usualFlags = usualFlags;
    const { bytes, starts, ends } = emptyValues(keys.length);
    this.#values = { bytes, starts, ends, unusual: undefined };
    this.#lineLimit = Math.min(keys.length, Get.KeysPerLine);
  }

  parse(bytes: Buffer, start: number, end: number): number {
    for (;;) {
      const at = start + this.#parsed;
      const isValue = at < end && bytes[at] === Get.LetterV;
      const next = isValue ? this.#parseValue(bytes, start, at, end) : this.#parseEnd(bytes, at, end);
      if (next === Parse.Incomplete) return next;
      this.#parsed = next - start;
      if (!isValue && this.#index === this.#keys.length) {
        this.#values.bytes = keepBytes(bytes, start, next);
        return next;
      }
    }
  }

  result(): GetValues {
    return this.#values;
  }

  /** `VALUE <key> <flags> <length>\r\n<data>\r\n` */
  #parseValue(bytes: Buffer, start: number, line: number, end: number): number {
    const keyStart = line + Get.KeyOffset;
    const index = this.#findKey(bytes, keyStart, end);
    if (index === this.#lineLimit) return rejectLine(bytes, line, end);
    const flagsStart = keyStart + this.#keys[index].length + 1;
    const data = lineEnd(bytes, flagsStart, end);
    if (data === Parse.Incomplete) return data;
    let lengthStart = flagsStart;
    while (lengthStart < data && bytes[lengthStart++] !== Ascii.Space);
    const next = dataEnd(bytes, line, data, lengthStart < data ? decimalAt(bytes, lengthStart) : -1, end);
    if (next === Parse.Incomplete) return next;

    const values = this.#values;
    const flags = decimalAt(bytes, flagsStart);
    if (flags !== this.#usualFlags) {
      values.unusual ??= [];
      values.unusual.push({ index, flags });
    }
    this.#missUpTo(index);
    values.starts[index] = data - start;
    values.ends[index] = next - 2 - start;
    this.#index = index + 1;
    return next;
  }

  #findKey(bytes: Buffer, keyStart: number, end: number): number {
    let index = this.#index;
    while (index < this.#lineLimit && !isKeyAt(bytes, keyStart, end, this.#keys[index])) index++;
    return index;
  }

  #parseEnd(bytes: Buffer, line: number, end: number): number {
    if (line + Get.EndLength > end) return Parse.Incomplete;
    if (bytes[line] !== Get.LetterE || bytes[line + 1] !== Get.LetterN || bytes[line + 2] !== Get.LetterD) {
      return rejectLine(bytes, line, end);
    }
    this.#missUpTo(this.#lineLimit);
    this.#index = this.#lineLimit;
    this.#lineLimit = Math.min(this.#keys.length, this.#lineLimit + Get.KeysPerLine);
    return line + Get.EndLength;
  }

  #missUpTo(limit: number): void {
    for (let index = this.#index; index < limit; index++) {
      this.#values.starts[index] = Value.Missing;
      this.#values.ends[index] = Value.Missing;
    }
  }
}

/** Compares from the end, where the keys of one batch differ. */
function isKeyAt(bytes: Buffer, start: number, end: number, key: string): boolean {
  if (start + key.length >= end || bytes[start + key.length] !== Ascii.Space) return false;
  for (let offset = key.length - 1; offset >= 0; offset--) {
    if (bytes[start + offset] !== key.charCodeAt(offset)) return false;
  }
  return true;
}

/** Throws once the line is whole. Until then it may yet turn out right. */
function rejectLine(bytes: Buffer, line: number, end: number): number {
  if (lineEnd(bytes, line, end) === Parse.Incomplete) return Parse.Incomplete;
  throw new UnexpectedReply(bytes, line, end);
}
