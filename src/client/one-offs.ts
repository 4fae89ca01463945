import { entryKey } from '../core/keys.js';
import type { Invalidation } from '../routing/fleet.js';
import { type Definition, type KeySpace, ONE_OFF_OPTIONS, parsePolicy } from './definition.js';
import type { Load } from './load.js';
import type { Runtime } from './runtime.js';
import { OneOffSource } from './sources.js';
import type { OneOffLoader, OneOffOptions } from './types.js';

const NAME = 'getOrLoad';

/** Entries that belong to no family: each call brings its own loader and options. */
export class OneOffs {
  readonly #runtime: Runtime;
  readonly #space: KeySpace;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    this.#space = runtime.keySpace(NAME, '');
  }

  getOrLoad(key: unknown, load: OneOffLoader<unknown>, options: OneOffOptions, parent?: Load): Promise<unknown> {
    let definition: Definition;
    try {
      const policy = parsePolicy(options, ONE_OFF_OPTIONS, NAME);
      const { tags } = options;
      definition = { space: this.#space, policy, source: new OneOffSource(load), tags: tags && (() => tags) };
    } catch (error) {
      return Promise.reject(error);
    }
    return this.#runtime.reader.get(definition, key, parent, options.signal);
  }

  invalidate(key: unknown): Promise<Invalidation> {
    return this.#runtime.invalidator.ofSpace(this.#space, [entryKey(this.#space.prefix, key)]);
  }
}
