import type { Request } from '../../protocol/resp/request.js';
import type { Call } from './call.js';
import { fail } from './errors.js';

export const enum Flag {
  None = 0,
  Reads = 1 << 0,
  Writes = 1 << 1,
  /** Needs memory, in proportion to its arguments unless it has a `growth`. */
  Allocates = 1 << 2,
  /** Changes a collection where it lies, so it waits for those who are reading all of it. */
  InPlace = 1 << 3,
  /** May look at any key, so it runs with every shard locked. */
  Global = 1 << 4,
  /** Its time does not grow with the data, so it is not timed for the slow log. */
  Fast = 1 << 5,
  Blocks = 1 << 6,
  /** Runs at once in a transaction, where others are queued. */
  Immediate = 1 << 7,
  BeforeAuth = 1 << 8,
  /** A RESP2 connection may send it while subscribed. */
  WhileSubscribed = 1 << 9,
  /** Stores a result that is as large as the keys that it reads, and finds room for that itself. */
  Copies = 1 << 10,
  /** What it allocates is bounded by its arguments alone, whatever the key holds. */
  Modest = 1 << 11,
  /** GET or MGET, which `QuickReads` can answer. */
  Quick = 1 << 12,
  /** Its member is its last argument, where most commands have it right after the key. */
  NameLast = 1 << 13,

  FastRead = Reads | Fast,
  FastWrite = Writes | Fast,
  Stores = Writes | Allocates | Fast,
  Removes = Writes | InPlace,
  FastRemoves = Removes | Fast,
  Adds = Stores | InPlace,
  ModestStores = Stores | Modest,
  ModestAdds = Adds | Modest,
  Derives = Writes | Copies,
}

/** Keys lie from `first` to `last`, which counts from the end if negative, and also behind the number at `countAt`. */
export interface KeyPositions {
  readonly first: number;
  readonly last: number;
  readonly step: number;
  readonly countAt: number;
}

export function keysAt(first: number, last = first, step = 1, countAt = 0): KeyPositions {
  return { first, last, step, countAt };
}

export function keysCountedAt(countAt: number, step = 1): KeyPositions {
  return keysAt(0, 0, step, countAt);
}

export const NO_KEYS = keysAt(0);
export const ONE_KEY = keysAt(1);
export const TWO_KEYS = keysAt(1, 2);
export const ALL_KEYS = keysAt(1, -1);

/** Runs with the shards of the command's keys locked, and writes one reply. */
export type Handler = (call: Call) => void;

export interface Command {
  /** In capitals. A subcommand's is like `CLIENT|LIST`. */
  readonly name: string;
  /** The number of arguments with the name, or if negative, the least. */
  readonly arity: number;
  readonly flags: number;
  readonly keys: KeyPositions;
  readonly run: Handler;
  /** Tells `call.room` what the command may need. It must change nothing. Without `Allocates`, only for a forecast. */
  readonly growth: Handler | undefined;
}

export function command(
  name: string,
  arity: number,
  flags: number,
  keys: KeyPositions,
  run: Handler,
  growth?: Handler,
): Command {
  return { name, arity, flags, keys, run, growth };
}

/** Stands for a request that cannot run. Unlike other failures, it spoils a transaction that is being queued. */
export function refusal(problem: (request: Request) => string): Command {
  return command('', 0, Flag.Fast | Flag.BeforeAuth, NO_KEYS, ({ request }) => fail(problem(request)));
}

export function isRefusal({ arity }: Command): boolean {
  return arity === 0;
}
