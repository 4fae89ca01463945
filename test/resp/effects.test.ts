import { expect, it } from 'vitest';
import { MB, SCALE } from '../engine/support.js';
import { parse, plain } from './client.js';
import { commandMaker, formsOf, REDIS_FORMS, VALKEY_FORMS } from './generator.js';
import { openRuntime } from './in-process.js';

const CHANCY_FORMS = 'SPOP $t [$count]; PEXPIRE $any $digit; HPEXPIRE $h $digit FIELDS <$m>; SELECT 0|1';
const READERS: Record<string, (key: string) => (string | number)[]> = {
  string: (key) => ['GET', key],
  list: (key) => ['LRANGE', key, 0, -1],
  set: (key) => ['SORT_RO', key, 'ALPHA'],
  zset: (key) => ['ZRANGE', key, 0, -1, 'WITHSCORES'],
};

function contentsOf({ call }: ReturnType<typeof openRuntime>) {
  return [0, 1].flatMap((database) => {
    call('SELECT', database);
    return call('KEYS', '*')
      .sort()
      .flatMap((key: string) => {
        const type = call('TYPE', key);
        if (type === 'none') return [];
        if (type !== 'hash') return [key, call('PEXPIRETIME', key), call(...READERS[type](key))];
        const fields = call('HKEYS', key).sort();
        return [
          key,
          call('PEXPIRETIME', key),
          call('HMGET', key, ...fields),
          call('HPEXPIRETIME', key, 'FIELDS', fields.length, ...fields),
        ];
      });
  });
}

it('records effects that rebuild the same data where no time passes', () => {
  const [primary, copy] = [openRuntime(16 * MB), openRuntime(16 * MB, 'noeviction', { arenas: 2, shardsPerArena: 3 })];
  // The copy's clock stands before every deadline, so only the recorded removals can take anything from it.
  primary.engine.now = 60_000;
  primary.runtime.recorder.journal = {
    refusal: () => undefined,
    beforeReplies() {},
    record(database, { bytes }, length) {
      const text = bytes.toString('latin1', 0, length);
      const commands = [['SELECT', database]];
      for (let next = parse(text); next !== undefined; next = parse(text, next[1])) commands.push(plain(next[0]));
      for (const reply of copy.together(commands)) expect(`${reply}`).not.toMatch(/^-[A-Z]/);
    },
  };
  const { next, below } = commandMaker(1, formsOf(`${REDIS_FORMS}\n${VALKEY_FORMS.trim()}\n${CHANCY_FORMS}`), 80);
  for (let step = 1; step <= 6000 * SCALE; step++) {
    primary.engine.now += below(2);
    const commands = Array.from({ length: below(10) ? 1 : 4 }, next).filter(([name]) => !/WATCH|DISCARD/.test(name));
    if (commands.length === 1) primary.call(...commands[0]);
    else primary.together(commands);
    if (step % 500 !== 0) continue;
    primary.engine.now += 300;
    primary.cache.sweep();
    const expected = contentsOf(primary);
    expect(contentsOf(copy)).toEqual(expected);
  }
});
