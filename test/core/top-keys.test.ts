import { expect, it } from 'vitest';
import { TopKeys } from '../../src/core/top-keys.js';

it('finds a hot key among far more keys than it holds', () => {
  const keys = new TopKeys(16);
  for (let step = 0; step < 10_000; step++) keys.add(step % 5 === 0 ? 'hot' : `cold${step}`, 1);
  expect(keys.top(2)).toEqual([{ key: 'hot', score: 2000 }, expect.objectContaining({ score: 1 })]);
  expect(keys.top(100)).toHaveLength(16);
});

it('keeps the highest latest scores', () => {
  const keys = new TopKeys(2);
  for (const [key, score] of Object.entries({ a: 5, b: 1, c: 9, d: 2 })) keys.set(key, score);
  keys.set('c', 3);
  expect(keys.top(5).map(({ key }) => key)).toEqual(['a', 'c']);
});
