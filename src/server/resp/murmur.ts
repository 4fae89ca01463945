import type { Bytes } from '../../protocol/resp/reply.js';

const MULTIPLIER = 0xc6a4a7935bd1e995n;
const SEED = 0xadc83b19n;

function scrambled(value: bigint): bigint {
  return BigInt.asUintN(64, value * MULTIPLIER);
}

function folded(value: bigint): bigint {
  return value ^ (value >> 47n);
}

/** MurmurHash64A with the seed of Redis's HyperLogLog, so that the same elements give the same count. */
export function murmurHash({ source: { view }, start, length }: Bytes): bigint {
  const end = start + length;
  let hash = SEED ^ scrambled(BigInt(length));
  let at = start;
  for (; at + 8 <= end; at += 8) hash = scrambled(hash ^ scrambled(folded(scrambled(view.getBigUint64(at, true)))));
  if (at < end) {
    let low = 0;
    let high = 0;
    for (let byte = 0; at + byte < end; byte++) {
      if (byte < 4) low |= view.getUint8(at + byte) << (8 * byte);
      else high |= view.getUint8(at + byte) << (8 * (byte - 4));
    }
    hash = scrambled(hash ^ (BigInt(high) << 32n) ^ BigInt(low >>> 0));
  }
  return folded(scrambled(folded(hash)));
}
