import { describe, expect, it } from 'vitest';
import { MB } from '../engine/support.js';
import { openRuntime } from './in-process.js';

const BIG = 'x'.repeat(200_000);
const MEMBERS = Array.from({ length: 500 }, (_, number) => `${number}`.padEnd(200));

describe('as memory runs out, a transaction is applied whole or not at all', () => {
  it.for([
    ['RENAME', ['SET', 'a', BIG], ['RENAME', 'a', 'b']],
    ['COPY', ['RPUSH', 'a', BIG], ['COPY', 'a', 'b', 'DB', 1]],
    ['MOVE', ['SET', 'a', BIG], ['MOVE', 'a', 1]],
    ['LMOVE', ['RPUSH', 'a', BIG], ['LMOVE', 'a', 'b', 'LEFT', 'LEFT']],
    ['APPEND', ['SET', 'a', BIG], ['APPEND', 'a', 'y']],
    ['BITOP', ['SETBIT', 'a', 2_000_000, 1], ['BITOP', 'NOT', 'b', 'a']],
    ['SUNIONSTORE', ['SADD', 'a', ...MEMBERS], ['SUNIONSTORE', 'b', 'a']],
    ['SORT', ['RPUSH', 'a', BIG], ['SORT', 'a', 'ALPHA', 'STORE', 'b']],
  ])('%s of what it has just written', ([, ...commands]) => {
    const { call, together } = openRuntime(4 * MB);
    const outcomes = new Set();
    for (let filled = 0; call('SET', `filler${filled}`, 'x'.repeat(50_000)) === 'OK'; filled++) {
      const reply = together(commands);
      outcomes.add(Array.isArray(reply) ? (reply.find((each) => /^-/.test(each)) ?? 'whole') : reply.slice(0, 10));
      for (const database of [1, 0]) {
        call('SELECT', database);
        call('DEL', 'a', 'b');
      }
    }
    expect([...outcomes]).toEqual(['whole', '-EXECABORT']);
  });
});

describe('a long transaction of small writes fits a server that has room for them', () => {
  it.for([
    ['SADD to one key', (number) => ['SADD', 'key', number]],
    ['HSET to many keys', (number) => ['HSET', `key${number}`, 'field', 'value']],
    ['SETBIT', (number) => ['SETBIT', 'key', 10_000_000 + number * 100, 1]],
    ['APPEND', () => ['APPEND', 'key', 'line']],
  ])('%s', ([, commandOf]) => {
    const { together } = openRuntime(16 * MB);
    const reply = together(Array.from({ length: 10_000 }, (_, number) => commandOf(number)));
    expect(reply).toHaveLength(10_000);
    expect(reply.filter((each) => typeof each !== 'number')).toEqual([]);
  });
});
