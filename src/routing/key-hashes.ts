/** An unsigned 32-bit hash of `bytes[start, end)`. */
export type KeyHash = (bytes: Uint8Array, start: number, end: number) => number;

/** twemproxy's default. Despite its name it keeps 32 bits, and it sign-extends bytes as x86-64 does. */
const fnv1a64: KeyHash = (bytes, start, end) => {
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

function rotate(word: number, shift: number): number {
  return (word << shift) | (word >>> -shift);
}

/** Four steps to a turn, so that the shifts are constants and the registers need not move. */
function compress(): void {
  let a = state[0];
  let b = state[1];
  let c = state[2];
  let d = state[3];
  for (let step = 0; step < 16; step += 4) {
    a = (b + rotate((a + block[step] + SINES[step] + (d ^ (b & (c ^ d)))) | 0, 7)) | 0;
    d = (a + rotate((d + block[step + 1] + SINES[step + 1] + (c ^ (a & (b ^ c)))) | 0, 12)) | 0;
    c = (d + rotate((c + block[step + 2] + SINES[step + 2] + (b ^ (d & (a ^ b)))) | 0, 17)) | 0;
    b = (c + rotate((b + block[step + 3] + SINES[step + 3] + (a ^ (c & (d ^ a)))) | 0, 22)) | 0;
  }
  for (let step = 16; step < 32; step += 4) {
    a = (b + rotate((a + block[(5 * step + 1) & 15] + SINES[step] + (c ^ (d & (b ^ c)))) | 0, 5)) | 0;
    d = (a + rotate((d + block[(5 * step + 6) & 15] + SINES[step + 1] + (b ^ (c & (a ^ b)))) | 0, 9)) | 0;
    c = (d + rotate((c + block[(5 * step + 11) & 15] + SINES[step + 2] + (a ^ (b & (d ^ a)))) | 0, 14)) | 0;
    b = (c + rotate((b + block[(5 * step) & 15] + SINES[step + 3] + (d ^ (a & (c ^ d)))) | 0, 20)) | 0;
  }
  for (let step = 32; step < 48; step += 4) {
    a = (b + rotate((a + block[(3 * step + 5) & 15] + SINES[step] + (b ^ (c ^ d))) | 0, 4)) | 0;
    d = (a + rotate((d + block[(3 * step + 8) & 15] + SINES[step + 1] + (a ^ (b ^ c))) | 0, 11)) | 0;
    c = (d + rotate((c + block[(3 * step + 11) & 15] + SINES[step + 2] + (d ^ (a ^ b))) | 0, 16)) | 0;
    b = (c + rotate((b + block[(3 * step + 14) & 15] + SINES[step + 3] + (c ^ (d ^ a))) | 0, 23)) | 0;
  }
  for (let step = 48; step < 64; step += 4) {
    a = (b + rotate((a + block[(7 * step) & 15] + SINES[step] + (c ^ (b | ~d))) | 0, 6)) | 0;
    d = (a + rotate((d + block[(7 * step + 7) & 15] + SINES[step + 1] + (b ^ (a | ~c))) | 0, 10)) | 0;
    c = (d + rotate((c + block[(7 * step + 14) & 15] + SINES[step + 2] + (a ^ (d | ~b))) | 0, 15)) | 0;
    b = (c + rotate((b + block[(7 * step + 5) & 15] + SINES[step + 3] + (d ^ (c | ~a))) | 0, 21)) | 0;
  }
  state[0] += a;
  state[1] += b;
  state[2] += c;
  state[3] += d;
}

/** Both presets build the same ring, and differ in how they hash a key onto it. */
export const PLACEMENTS = { libmemcached: md5, twemproxy: fnv1a64 } satisfies Record<string, KeyHash>;
export type Placement = keyof typeof PLACEMENTS;
