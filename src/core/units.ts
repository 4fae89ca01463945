import { inspect } from 'node:util';
import { MemleaseError } from './errors.js';

const MILLISECONDS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const BYTES = { b: 1, kb: 2 ** 10, mb: 2 ** 20, gb: 2 ** 30, tb: 2 ** 40 };

/** A length of time with its unit, such as `'250ms'` or `'1.5h'`. */
export type Duration = `${number}${keyof typeof MILLISECONDS}`;

/** A number of bytes with its unit, such as `'64mb'`. Units are powers of 1024. */
export type Size = `${number}${keyof typeof BYTES}`;

/** Whole milliseconds, at least 1. `field` names the option in the error. */
export function parseDuration(text: unknown, field: string): number {
  return parseQuantity(text, MILLISECONDS, `${field} must be a positive duration with a unit, such as '30s'`);
}

/** Whole bytes, at least 1. `field` names the option in the error. */
export function parseSize(text: unknown, field: string): number {
  return parseQuantity(text, BYTES, `${field} must be a positive size with a unit, such as '64mb'`);
}

function parseQuantity(text: unknown, units: Record<string, number>, rule: string): number {
  const match =
    typeof text === 'string' ? /^(\d*\.?\d+(?:e[+-]?\d+)?) ?([a-z]+)$/.exec(text.trim().toLowerCase()) : null;
  const amount = match ? Math.ceil(Number(match[1]) * units[match[2]]) : Number.NaN;
  if (Number.isSafeInteger(amount) && amount > 0) return amount;
  throw new MemleaseError('INVALID_OPTION', `${rule} (${Object.keys(units).join(', ')}); got ${inspect(text)}`);
}
