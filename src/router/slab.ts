import { copyBytes, Region } from '../core/region.js';
import { Slice } from './replies.js';

const SLAB_BYTES = 256 * 1024;

let slab = Region.allocate(0);
let used = 0;

/** A copy that outlives its buffer. Copies share a region, since making one costs more than routing a key. */
export function keep(source: Region, start: number, length: number): Slice {
  if (used + length > slab.bytes.length) {
    slab = Region.allocate(Math.max(SLAB_BYTES, length));
    used = 0;
  }
  copyBytes(source, start, slab, used, length);
  used += length;
  return new Slice(slab, used - length, used);
}
