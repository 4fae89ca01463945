const enum EachByte {
  LowBit = 0x01010101,
  HighBit = 0x80808080 | 0,
}

/** The offset of the first such byte, or `end`. It looks at four at a time, since few keys hold what is sought. */
export function findByte(view: DataView, byte: number, start: number, end: number): number {
  const pattern = Math.imul(byte, EachByte.LowBit);
  let at = start;
  for (; at + 4 <= end; at += 4) {
    const difference = view.getInt32(at, true) ^ pattern;
    if (((difference - EachByte.LowBit) & ~difference & EachByte.HighBit) !== 0) break;
  }
  while (at < end && view.getUint8(at) !== byte) at++;
  return at;
}
