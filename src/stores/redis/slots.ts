export const SLOT_COUNT = 16_384;

const CRC16_POLYNOMIAL = 0x1021;
const CRC16_TABLE = Uint16Array.from({ length: 256 }, (_, byte) => {
  let crc = byte << 8;
  for (let bit = 0; bit < 8; bit++) crc = crc & 0x8000 ? (crc << 1) ^ CRC16_POLYNOMIAL : crc << 1;
  return crc;
});

/** A key's Redis Cluster slot. Only the text in its first pair of braces counts, unless that is empty. */
export function slotOf(key: string): number {
  const open = key.indexOf('{');
  const close = open < 0 ? -1 : key.indexOf('}', open);
  const hasTag = close > open + 1;
  const end = hasTag ? close : key.length;
  let crc = 0;
  for (let at = hasTag ? open + 1 : 0; at < end; at++) {
    crc = ((crc << 8) & 0xffff) ^ CRC16_TABLE[(crc >> 8) ^ key.charCodeAt(at)];
  }
  return crc % SLOT_COUNT;
}
