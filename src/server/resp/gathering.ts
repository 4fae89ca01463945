import { getHeapStatistics } from 'node:v8';
import type { Span } from '../../engine/collections/span.js';
import { fail } from './errors.js';

/** About what a string, its pair and its place in a map take. */
const ENTRY_BYTES = 128;
/** A `Map` throws past this many. */
const MAX_ENTRIES = 2 ** 24;
/** Half of what a string can hold, since texts are joined. */
const MAX_TEXT_BYTES = 2 ** 28;
const MAX_BYTES = Math.min(getHeapStatistics().heap_size_limit / 3, MAX_ENTRIES * ENTRY_BYTES);
const TOO_LARGE = 'ERR the result is too large to be gathered in one go';

/** Counts what one command copies to the JavaScript heap, whose exhaustion would end the process. */
export class Gathering {
  #bytes = 0;

  add(entries: number, bytes: number): void {
    this.#bytes += entries * ENTRY_BYTES + bytes;
    if (this.#bytes > MAX_BYTES || bytes > MAX_TEXT_BYTES) fail(TOO_LARGE);
  }

  text(span: Span): string {
    this.add(1, span.length);
    return span.text();
  }
}
