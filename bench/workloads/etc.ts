import { seededRandom } from '../../test/support/random.js';

/** The chance of each value size below 15 B, from "Workload Analysis of a Large-Scale Key-Value Store" (2012). */
const SMALL_VALUES = [
  0.00536, 0.00047, 0.1782, 0.09239, 0.00018, 0.0274, 0.00065, 0.00606, 0.00023, 0.00837, 0.00837, 0.08989, 0.00092,
  0.00326, 0.0198,
];

/** Generalised extreme value. */
function keyBytesAt(quantile: number): number {
  const bytes = 30.7984 + (8.20449 * ((-Math.log(quantile)) ** -0.078688 - 1)) / 0.078688;
  return Math.min(Math.max(Math.round(bytes), 10), 250);
}

/** A table for the smallest, then generalised Pareto. */
function valueBytesAt(quantile: number, tailQuantile: number): number {
  let rest = quantile;
  for (const [bytes, chance] of SMALL_VALUES.entries()) {
    rest -= chance;
    if (rest < 0) return bytes;
  }
  return Math.min(Math.round(15 + (214.476 * ((1 - tailQuantile) ** -0.348238 - 1)) / 0.348238), 500_000);
}

/** The sizes of Facebook's general pool. Each id has its own for good, and they are unrelated to its popularity. */
export function etcSizesOf(id: number): { keyBytes: number; valueBytes: number } {
  const random = seededRandom(Math.imul(id, 0x2545f491));
  return { keyBytes: keyBytesAt(random()), valueBytes: valueBytesAt(random(), random()) };
}

export interface TraceShape {
  keys: number;
  exponent: number;
  requests: number;
  /** The share of requests that come in runs of keys which are never asked for again. */
  scanShare: number;
}

const SCAN_PERIOD = 1_000_000;

/** Ids below `keys` by Zipf's law, and scanned ids from there up. */
export function traceOf({ keys, exponent, requests, scanShare }: TraceShape): Int32Array {
  const random = seededRandom(1);
  const power = 1 - exponent;
  const rankAt = (quantile: number): number => (quantile * ((keys + 1) ** power - 1) + 1) ** (1 / power) - 1;
  return new Int32Array(requests).map((_, index) =>
    index % SCAN_PERIOD < SCAN_PERIOD * scanShare ? keys + index : rankAt(random()),
  );
}
