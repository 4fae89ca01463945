import { InvalidArgumentError } from 'commander';
import { MemleaseError } from '../core/errors.js';
import { parseSize } from '../core/units.js';

export const MEGABYTE = 2 ** 20;

export function invalid(message: string): MemleaseError {
  return new MemleaseError('INVALID_OPTION', message);
}

export function integerBetween(min: number, max: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`It must be a whole number from ${min} to ${max}.`);
  };
}

/** Bytes, from `4gb` as Redis writes it or `4g` as memcached does. NaN for anything else. */
export function bytesOf(text: string): number {
  try {
    return parseSize(text.replace(/[kmgt]$/i, '$&b'), 'size');
  } catch {
    return Number.NaN;
  }
}

export function size(text: string): number {
  if (bytesOf(text) > 0) return bytesOf(text);
  throw new InvalidArgumentError('It must be a size with a unit, such as 512mb or 20gb.');
}

/** Whole megabytes. A bare number counts them, as in memcached. */
export function megabytesBetween(min: number, max: number): (text: string) => number {
  return (text) => {
    const megabytes = /^\d+$/.test(text) ? Number(text) : Math.floor(bytesOf(text) / MEGABYTE);
    if (megabytes >= min && megabytes <= max) return megabytes;
    throw new InvalidArgumentError(`It must be from ${min} to ${max} megabytes, written like 512 or 1gb.`);
  };
}

/** An unset variable must not turn a protection off. */
export function path(text: string): string {
  if (text === '') throw new InvalidArgumentError('It must be a path.');
  return text;
}

/** An empty host, as from an unset variable, would mean every interface. */
export function hostName(text: string): string {
  if (text.trim() === '') throw new InvalidArgumentError('It must be an address or a host name.');
  return text.trim();
}

/** Empty parts are skipped. */
export function commaList(text: string, earlier: string[] = []): string[] {
  return [...earlier, ...text.split(',').map((item) => item.trim())].filter((item) => item !== '');
}
