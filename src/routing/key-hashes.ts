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

function mix(a: number, b: number, mixed: number, word: number, step: number, shift: number): number {
  const sum = (a + mixed + block[word & 15] + SINES[step]) | 0;
  return (b + ((sum << shift) | (sum >>> (32 - shift)))) | 0;
}

function compress(): void {
  let a = state[0];
  let b = state[1];
  let c = state[2];
  let d = state[3];
  for (let i = 0; i < 16; i += 4) {
    a = mix(a, b, (b & c) | (~b & d), i, i, 7);
    d = mix(d, a, (a & b) | (~a & c), i + 1, i + 1, 12);
    c = mix(c, d, (d & a) | (~d & b), i + 2, i + 2, 17);
    b = mix(b, c, (c & d) | (~c & a), i + 3, i + 3, 22);
  }
  for (let i = 16; i < 32; i += 4) {
    a = mix(a, b, (b & d) | (c & ~d), 5 * i + 1, i, 5);
    d = mix(d, a, (a & c) | (b & ~c), 5 * i + 6, i + 1, 9);
    c = mix(c, d, (d & b) | (a & ~b), 5 * i + 11, i + 2, 14);
    b = mix(b, c, (c & a) | (d & ~a), 5 * i, i + 3, 20);
  }
  for (let i = 32; i < 48; i += 4) {
    a = mix(a, b, b ^ c ^ d, 3 * i + 5, i, 4);
    d = mix(d, a, a ^ b ^ c, 3 * i + 8, i + 1, 11);
    c = mix(c, d, d ^ a ^ b, 3 * i + 11, i + 2, 16);
    b = mix(b, c, c ^ d ^ a, 3 * i + 14, i + 3, 23);
  }
  for (let i = 48; i < 64; i += 4) {
    a = mix(a, b, c ^ (b | ~d), 7 * i, i, 6);
    d = mix(d, a, b ^ (a | ~c), 7 * i + 7, i + 1, 10);
    c = mix(c, d, a ^ (d | ~b), 7 * i + 14, i + 2, 15);
    b = mix(b, c, d ^ (c | ~a), 7 * i + 21, i + 3, 21);
  }
  state[0] += a;
  state[1] += b;
  state[2] += c;
  state[3] += d;
}

/** Both presets build the same ring, and differ in how they hash a key onto it. */
export const PLACEMENTS = { libmemcached: md5, twemproxy: fnv1a64 } satisfies Record<string, KeyHash>;
export type Placement = keyof typeof PLACEMENTS;
