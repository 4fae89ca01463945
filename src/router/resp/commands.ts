import type { Request } from '../../protocol/resp/request.js';
import { Effect } from '../target.js';

/** A command that one server can answer whole. */
export interface RoutedCommand {
  readonly effect: Effect;
  /** Which arguments are keys. They must share a hash tag. */
  keysOf(request: Request): number[];
}

function range(first: number, limit: number, step = 1): number[] {
  const numbers: number[] = [];
  for (let number = first; number < limit; number += step) numbers.push(number);
  return numbers;
}

const first = ({ count }: Request): number[] => (count > 1 ? [1] : []);
const firstTwo = ({ count }: Request): number[] => range(1, Math.min(count, 3));
const all = ({ count }: Request): number[] => range(1, count);
const everyOther = ({ count }: Request): number[] => range(1, count, 2);

/** The keys that follow their own number, which is argument `at`. */
function counted(at: number): (request: Request) => number[] {
  return (request) => {
    const keys = at < request.count ? Number(request.text(at)) : 0;
    return Number.isInteger(keys) && at + keys < request.count ? range(at + 1, at + 1 + keys) : [];
  };
}

const destinationAndCounted = (request: Request): number[] => [...first(request), ...counted(2)(request)];

const GROUPS: [Effect, RoutedCommand['keysOf'], string][] = [
  [
    Effect.None,
    first,
    `GET STRLEN GETRANGE SUBSTR GETBIT BITCOUNT BITPOS BITFIELD_RO TYPE TTL PTTL EXPIRETIME PEXPIRETIME DUMP
    HGET HMGET HGETALL HKEYS HVALS HLEN HEXISTS HSTRLEN HRANDFIELD HSCAN HTTL HPTTL LRANGE LINDEX LLEN LPOS
    SMEMBERS SISMEMBER SMISMEMBER SCARD SRANDMEMBER SSCAN ZRANGE ZREVRANGE ZRANGEBYSCORE ZREVRANGEBYSCORE ZRANGEBYLEX
    ZREVRANGEBYLEX ZSCORE ZMSCORE ZRANK ZREVRANK ZCARD ZCOUNT ZLEXCOUNT ZRANDMEMBER ZSCAN
    GEOPOS GEODIST GEOHASH GEOSEARCH XRANGE XREVRANGE XLEN`,
  ],
  [Effect.Overwrite, first, 'SET SETEX PSETEX GETSET GETDEL'],
  [
    Effect.Change,
    first,
    `SETNX GETEX APPEND SETRANGE INCR DECR INCRBY DECRBY INCRBYFLOAT SETBIT BITFIELD RESTORE
    EXPIRE PEXPIRE EXPIREAT PEXPIREAT PERSIST HSET HMSET HSETNX HDEL HINCRBY HINCRBYFLOAT HEXPIRE HPEXPIRE HPERSIST
    LPUSH RPUSH LPUSHX RPUSHX LPOP RPOP LSET LREM LTRIM LINSERT SADD SREM SPOP
    ZADD ZINCRBY ZREM ZPOPMIN ZPOPMAX ZREMRANGEBYRANK ZREMRANGEBYSCORE ZREMRANGEBYLEX PFADD GEOADD XADD XDEL XTRIM`,
  ],
  [Effect.None, all, 'SUNION SINTER SDIFF PFCOUNT'],
  [Effect.Change, all, 'SUNIONSTORE SINTERSTORE SDIFFSTORE PFMERGE'],
  [Effect.Change, firstTwo, 'RENAME RENAMENX RPOPLPUSH LMOVE SMOVE ZRANGESTORE'],
  [Effect.Change, everyOther, 'MSETNX'],
  [Effect.None, counted(1), 'ZUNION ZINTER ZDIFF SINTERCARD ZINTERCARD'],
  [Effect.Change, destinationAndCounted, 'ZUNIONSTORE ZINTERSTORE ZDIFFSTORE'],
  [Effect.None, counted(2), 'EVAL_RO EVALSHA_RO'],
  [Effect.Change, counted(2), 'EVAL EVALSHA'],
];

export const ROUTED_COMMANDS: ReadonlyMap<string, RoutedCommand> = new Map(
  GROUPS.flatMap(([effect, keysOf, names]) => names.split(/\s+/).map((name) => [name, { effect, keysOf }] as const)),
);

/** A command whose keys may lie anywhere. Each is sent on its own, and the replies are added up. */
export interface SplitCommand {
  /** What each key is sent as. */
  readonly name: string;
  readonly effect: Effect;
  readonly argumentsPerKey: number;
}

export const SPLIT_COMMANDS: ReadonlyMap<string, SplitCommand> = new Map([
  ['DEL', { name: 'DEL', effect: Effect.Remove, argumentsPerKey: 1 }],
  ['UNLINK', { name: 'UNLINK', effect: Effect.Remove, argumentsPerKey: 1 }],
  ['EXISTS', { name: 'EXISTS', effect: Effect.None, argumentsPerKey: 1 }],
  ['TOUCH', { name: 'TOUCH', effect: Effect.None, argumentsPerKey: 1 }],
  ['MSET', { name: 'SET', effect: Effect.Overwrite, argumentsPerKey: 2 }],
]);

/** A `SET` with a condition has not asked for the present value to go. */
export function hasCondition(request: Request): boolean {
  if (!request.is(0, 'SET')) return false;
  for (let index = 3; index < request.count; index++) {
    if (request.is(index, 'NX') || request.is(index, 'IFEQ')) return true;
  }
  return false;
}
