import { isUtf8 } from 'node:buffer';

/** Controls, and the invisible characters that reorder or hide text. */
const UNSAFE_CHARACTER = /[\p{C}\p{Zl}\p{Zp}]/gu;
const UNSAFE_BYTE = /[^ -~]/g;

/** Text that stays on one line and gives no orders to a terminal. */
export function printable(text: string): string {
  return text.replace(UNSAFE_CHARACTER, escapeCharacter);
}

/** A key, given with one character for each byte. Backslashes are doubled, so that no two keys look the same. */
export function printableKey(latin1: string): string {
  const doubled = latin1.replaceAll('\\', '\\\\');
  const bytes = Buffer.from(doubled, 'latin1');
  return isUtf8(bytes) ? printable(bytes.toString()) : doubled.replace(UNSAFE_BYTE, escapeByte);
}

function escapeByte(byte: string): string {
  return `\\x${byte.charCodeAt(0).toString(16).padStart(2, '0')}`;
}

function escapeCharacter(character: string): string {
  const code = character.codePointAt(0) as number;
  return code < 0x80 ? escapeByte(character) : `\\u{${code.toString(16)}}`;
}
