import { InvalidArgumentError } from 'commander';

export const LOOPBACK_ADDRESS = /^(::1$|(::ffff:)?127\.)/;

export function integerBetween(min: number, max: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`It must be a whole number from ${min} to ${max}.`);
  };
}

/** An empty host, as from an unset variable, would mean every interface. */
export function hostName(text: string): string {
  if (text.trim() === '') throw new InvalidArgumentError('It must be an address or a host name.');
  return text.trim();
}

export function commaList(text: string, earlier: string[] = []): string[] {
  return [...earlier, ...text.split(',').map((item) => item.trim())].filter((item) => item !== '');
}
