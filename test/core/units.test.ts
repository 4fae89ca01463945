import { expect, it } from 'vitest';
import { parseDuration, parseSize } from '../../src/core/units.js';

it.each([
  ['250ms', 250],
  ['1.5s', 1500],
  ['0.2ms', 1],
  ['10m', 600_000],
  ['365d', 31_536_000_000],
])('reads the duration %s', (text, ms) => {
  expect(parseDuration(text, 'ttl')).toBe(ms);
});

it.each([30, '30', '0s', '-1s', '5 weeks', '1constructor', '', undefined])(
  'refuses the duration %j by name',
  (text) => {
    expect(() => parseDuration(text, 'ttl')).toThrow(/^ttl must be a positive duration with a unit/);
  },
);

it('reads sizes in powers of 1024, in either case', () => {
  expect(parseSize('64mb', 'maxSize')).toBe(67_108_864);
  expect(parseSize('2 GB', 'maxSize')).toBe(2_147_483_648);
});
