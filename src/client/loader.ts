import { MemleaseError } from '../core/errors.js';
import { groupBy } from '../core/group.js';
import { CHANNELS } from './channels.js';
import { Context } from './context.js';
import { Load } from './load.js';
import { LoadSlots } from './load-slots.js';
import { markedPlaces } from './markers.js';
import type { Miss } from './miss.js';
import { failLoad, finishLoad } from './outcome.js';
import { sameEntry } from './read.js';
import type { Runtime } from './runtime.js';

/** Runs loaders: under the cap, within the load timeout, and with their leases kept alive. */
export class Loader {
  /** Runs each of the application's loaders. The SQL cache sets it, to know the queries that they make. */
  around: ((start: () => Promise<unknown[]>) => Promise<unknown[]>) | undefined;
  readonly #runtime: Runtime;
  readonly #slotsByDepth: LoadSlots[] = [];
  /** Loads without a lease that wait for a slot. Until one begins, later reads of its key can share it. */
  readonly #notBegun = new Map<string, Miss>();
  readonly #running = new Set<Context>();

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  start(misses: Miss[]): void {
    const wanted = misses.filter((miss) => !this.#joinsAnother(miss));
    for (const [{ source, space }, ofDefinition] of groupBy(wanted, ({ definition }) => definition)) {
      const size = source.batches ? space.largestBatch : 1;
      for (const level of groupBy(ofDefinition, ({ first }) => first.depth).values()) {
        for (let from = 0; from < level.length; from += size) void this.#run(new Load(level.slice(from, from + size)));
      }
    }
  }

  stop(reason: Error): void {
    for (const slots of this.#slotsByDepth) slots?.rejectAll(reason);
    for (const context of this.#running) context.abort(reason);
  }

  #joinsAnother(miss: Miss): boolean {
    if (miss.lease || miss.first.parent) return false;
    const queued = this.#notBegun.get(miss.first.key);
    if (queued && sameEntry(queued.first, miss.first)) {
      for (const read of miss.reads) queued.reads.push(read);
      return true;
    }
    this.#notBegun.set(miss.first.key, miss);
    return false;
  }

  async #run(load: Load): Promise<void> {
    const runtime = this.#runtime;
    runtime.leases.keep(load);
    let values: unknown[];
    try {
      values = await this.#callInSlot(load);
    } catch (error) {
      runtime.leases.drop(load);
      return failLoad(runtime, load, error);
    }
    runtime.leases.drop(load);
    return finishLoad(runtime, load, values);
  }

  async #callInSlot(load: Load): Promise<unknown[]> {
    const { clock, settings, waitingRoom } = this.#runtime;
    this.#slotsByDepth[load.depth] ??= new LoadSlots(clock, settings.maxLoads);
    let release: () => void;
    try {
      load.checkForCycle();
      release = await this.#slotsByDepth[load.depth].take(load.definition.source, clock.now() + settings.maxWaitMs);
    } finally {
      for (const miss of load.misses) {
        if (this.#notBegun.get(miss.first.key) === miss) this.#notBegun.delete(miss.first.key);
      }
    }
    for (const { first, reads } of load.misses) for (const read of waitingRoom.takeFor(first)) reads.push(read);
    const { name, tally } = load.definition.space;
    const startedAt = clock.now();
    try {
      if (!CHANNELS.load.hasSubscribers) return await this.#call(load);
      const trace = { family: name, keys: load.misses.map(({ first }) => first.key) };
      return await CHANNELS.load.tracePromise(() => this.#call(load), trace);
    } catch (error) {
      tally.counts.loadErrors++;
      throw error;
    } finally {
      tally.counts.loads++;
      tally.counts.loadMs += clock.now() - startedAt;
      release();
    }
  }

  async #call(load: Load): Promise<unknown[]> {
    const { clock, settings } = this.#runtime;
    const { source, space } = load.definition;
    const context = new Context(this.#runtime, load);
    if (!context.readPrimary) await context.checkMarkers(markedPlaces(load));
    let giveUp: (error: Error) => void;
    const timer = clock.inBackground(settings.loadTimeoutMs, () => {
      const error = new MemleaseError(
        'LOAD_TIMEOUT',
        `${space.name}: the loader ran past ${settings.loadTimeoutMs} ms`,
      );
      giveUp(error);
      context.abort(error);
    });
    this.#running.add(context);
    try {
      const values = await new Promise<unknown[]>((resolve, reject) => {
        giveUp = reject;
        const ids = load.misses.map(({ first }) => first.id);
        const start = (): Promise<unknown[]> => source.load(ids, context);
        (this.around && !source.uncapped ? this.around(start) : start()).then(resolve, reject);
      });
      context.checkAwaited();
      return values;
    } finally {
      timer.cancel();
      this.#running.delete(context);
    }
  }
}
