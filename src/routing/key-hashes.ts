/** An unsigned 32-bit hash of `bytes[start, end)`. */
export type KeyHash = (bytes: Uint8Array, start: number, end: number) => number;

/** twemproxy's default. Despite its name it keeps 32 bits, and it sign-extends bytes as x86-64 does. */
export const fnv1a64: KeyHash = (bytes, start, end) => {
  let hash = 0x84222325 | 0;
  for (let at = start; at < end; at++) hash = Math.imul(hash ^ ((bytes[at] << 24) >> 24), 0x1b3);
  return hash >>> 0;
};

const BLOCK_BYTES = 64;
const LENGTH_BYTES = 8;
const SINES = Int32Array.from({ length: 64 }, (_, step) => Math.abs(Math.sin(step + 1)) * 2 ** 32);
const ROUNDS = [
  { firstWord: 0, stride: 1, shifts: [7, 12, 17, 22] },
  { firstWord: 1, stride: 5, shifts: [5, 9, 14, 20] },
  { firstWord: 5, stride: 3, shifts: [4, 11, 16, 23] },
  { firstWord: 0, stride: 7, shifts: [6, 10, 15, 21] },
];
const WORD_ORDER = SINES.map((_, step) => (ROUNDS[step >> 4].firstWord + ROUNDS[step >> 4].stride * step) & 15);
const SHIFTS = SINES.map((_, step) => ROUNDS[step >> 4].shifts[step & 3]);
const INITIAL_STATE = Int32Array.of(0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476);
const block = new Int32Array(16);
const state = new Int32Array(4);

/**
 * The four little-endian words of an MD5 digest (RFC 1321), valid until the next call.
 * node:crypto takes longer to set up one digest than the rest of a cache hit takes.
 */
export function md5Words(bytes: Uint8Array, start: number, end: number): Int32Array {
  for (let word = 0; word < 4; word++) state[word] = INITIAL_STATE[word];
  let at = start;
  for (; end - at >= BLOCK_BYTES; at += BLOCK_BYTES) {
    loadBlock(bytes, at, BLOCK_BYTES);
    compress();
  }
  const rest = end - at;
  loadBlock(bytes, at, rest);
  block[rest >> 2] |= 0x80 << ((rest & 3) << 3);
  if (rest >= BLOCK_BYTES - LENGTH_BYTES) {
    compress();
    loadBlock(bytes, at, 0);
  }
  block[14] = (end - start) << 3;
  compress();
  return state;
}

/** libmemcached's key hash under weighted ketama. */
export const md5: KeyHash = (bytes, start, end) => md5Words(bytes, start, end)[0] >>> 0;

function loadBlock(bytes: Uint8Array, at: number, length: number): void {
  for (let word = 0; word < 16; word++) block[word] = 0;
  for (let i = 0; i < length; i++) block[i >> 2] |= bytes[at + i] << ((i & 3) << 3);
}

function compress(): void {
  let a = state[0];
  let b = state[1];
  let c = state[2];
  let d = state[3];
  for (let step = 0; step < 64; step++) {
    let mixed: number;
    if (step < 16) mixed = d ^ (b & (c ^ d));
    else if (step < 32) mixed = c ^ (d & (b ^ c));
    else if (step < 48) mixed = b ^ (c ^ d);
    else mixed = c ^ (b | ~d);
    const sum = (((a + block[WORD_ORDER[step]] + SINES[step]) | 0) + mixed) | 0;
    const shift = SHIFTS[step];
    a = d;
    d = c;
    c = b;
    b = (b + ((sum << shift) | (sum >>> (32 - shift)))) | 0;
  }
  state[0] += a;
  state[1] += b;
  state[2] += c;
  state[3] += d;
}

/** Both presets build the same ring, and differ in how they hash a key onto it. */
export const PLACEMENTS = { libmemcached: md5, twemproxy: fnv1a64 } satisfies Record<string, KeyHash>;
export type Placement = keyof typeof PLACEMENTS;
