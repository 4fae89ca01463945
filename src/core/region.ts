/** Bytes together with a view of them, made once so that hot paths can pass offsets and allocate nothing. */
export class Region {
  readonly bytes: Buffer;
  readonly view: DataView;
  readonly #buffer: ArrayBufferLike;
  readonly #offset: number;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
    this.#buffer = bytes.buffer;
    this.#offset = bytes.byteOffset;
    this.view = new DataView(this.#buffer, this.#offset, bytes.length);
  }

  /** Like `bytes.subarray`, at a third of the cost. */
  window(start: number, length: number): Uint8Array {
    return new Uint8Array(this.#buffer, this.#offset + start, length);
  }

  /** Uninitialised, and outside Node's pool so that a small region cannot pin a larger block. */
  static allocate(length: number): Region {
    return new Region(Buffer.allocUnsafeSlow(length));
  }
}

const enum Copy {
  /** Below this, a loop over words is done before a native call has started. */
  NativeFrom = 640,
}

/** The two ranges must not overlap. */
export function copyBytes(source: Region, from: number, target: Region, to: number, length: number): void {
  if (length < Copy.NativeFrom) copyShort(source.view, from, target.view, to, length);
  // `fill` is one memcpy. On Node 20, `copy` and `set` move unaligned shared memory byte by byte, five times slower.
  else target.bytes.fill(source.window(from, length), to, to + length);
}

function copyShort(source: DataView, from: number, target: DataView, to: number, length: number): void {
  if (length < 8) {
    for (let at = 0; at < length; at++) target.setUint8(to + at, source.getUint8(from + at));
    return;
  }
  // The last step backs up over bytes already copied, which spares a loop for the tail.
  const last = length - 8;
  for (let at = 0; ; at += 8) {
    if (at > last) at = last;
    target.setInt32(to + at, source.getInt32(from + at, true), true);
    target.setInt32(to + at + 4, source.getInt32(from + at + 4, true), true);
    if (at === last) return;
  }
}

export function equalBytes(left: DataView, leftAt: number, right: DataView, rightAt: number, length: number): boolean {
  let at = 0;
  for (; at + 4 <= length; at += 4) {
    if (left.getInt32(leftAt + at, true) !== right.getInt32(rightAt + at, true)) return false;
  }
  for (; at < length; at++) {
    if (left.getUint8(leftAt + at) !== right.getUint8(rightAt + at)) return false;
  }
  return true;
}
