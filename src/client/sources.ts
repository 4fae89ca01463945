import { inspect } from 'node:util';
import { MemleaseError } from '../core/errors.js';
import { entryKey } from '../core/keys.js';
import { refuseOption, type Source } from './definition.js';
import type { LoadContext, OneOffLoader } from './types.js';

export interface Loaders {
  load?(id: unknown, context: LoadContext): unknown;
  loadMany?(ids: unknown[], context: LoadContext): unknown;
  keyOf?(row: unknown): unknown;
}

/** Adapts a family's `load` or `loadMany`. */
export function familySource(name: string, options: Loaders): Source {
  const { load, loadMany, keyOf } = options;
  if (typeof load === 'function' && loadMany === undefined) {
    return { batches: false, load: async ([id], context) => [await load(id, context)] };
  }
  if (typeof loadMany !== 'function' || load !== undefined) {
    refuseOption(name, 'needs one function, either load or loadMany', { load, loadMany });
  }
  if (keyOf !== undefined && typeof keyOf !== 'function') refuseOption(name, 'keyOf must be a function', keyOf);
  return {
    batches: true,
    async load(ids, context) {
      // Taken first, since the loader is free to sort or change its ids.
      const asked = ids.map(identityOf);
      return inOrderAsked(name, asked, pairsOf(name, await loadMany(ids, context), keyOf));
    },
  };
}

export class OneOffSource implements Source {
  readonly batches = false;
  readonly #load: OneOffLoader<unknown>;

  constructor(load: OneOffLoader<unknown>) {
    if (typeof load !== 'function') refuseOption('getOrLoad', 'the loader must be a function', load);
    this.#load = load;
  }

  async load(_ids: unknown[], context: LoadContext): Promise<unknown[]> {
    return [await this.#load(context)];
  }
}

function broken(name: string, complaint: string): MemleaseError {
  return new MemleaseError('INVALID_LOADER', `${name}: loadMany ${complaint}`);
}

function pairsOf(name: string, result: unknown, keyOf: Loaders['keyOf']): Iterable<[unknown, unknown]> {
  if (result instanceof Map) return result;
  if (!Array.isArray(result)) throw broken(name, `must return a Map or an array; got ${inspect(result, { depth: 0 })}`);
  if (!keyOf) throw broken(name, 'returned an array, so the family needs keyOf');
  return result.filter((row) => row !== undefined && row !== null).map((row) => [keyOf(row), row]);
}

type Identity = string | number;

/** Equal for ids that make the same key. A whole number, the usual id, needs no text made. */
function identityOf(id: unknown): Identity {
  return Number.isInteger(id) ? (id as number) : entryKey('', id);
}

/** An encoded id without the marks that tell a string or a bigint from a number. */
function untyped(identity: Identity): string {
  return `${identity}`.replace(/'|(?<=\d)n\b/g, '');
}

function inOrderAsked(name: string, asked: Identity[], pairs: Iterable<[unknown, unknown]>): unknown[] {
  const values = new Map<Identity, unknown>();
  for (const [id, value] of pairs) {
    if (id === undefined || id === null) throw broken(name, `returned a row whose id is ${id}; check keyOf`);
    const key = identityOf(id);
    if (values.has(key)) throw broken(name, `returned two rows for the id ${inspect(id)}`);
    values.set(key, value);
  }
  // Drivers often give a 64-bit column as a string. Unnoticed, that would cache every row as absent.
  const missing = asked.filter((key) => !values.has(key));
  if (missing.length > 0) {
    const absent = new Set(missing.map(untyped));
    const wanted = new Set(asked);
    for (const [id] of pairs) {
      const key = identityOf(id);
      if (!wanted.has(key) && absent.has(untyped(key))) {
        throw broken(name, `returned the id ${inspect(id)}, which was asked for as another type`);
      }
    }
  }
  return asked.map((key) => values.get(key));
}
