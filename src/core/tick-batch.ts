import type { Clock } from './clock.js';

/** Gathers the items of one tick, and runs them together. */
export class TickBatch<Item, Result> {
  readonly #clock: Clock;
  readonly #run: (items: Item[]) => Promise<Result>;
  #open: { items: Item[]; result: Promise<Result> } | undefined;

  constructor(clock: Clock, run: (items: Item[]) => Promise<Result>) {
    this.#clock = clock;
    this.#run = run;
  }

  /** Every caller of a tick gets the same promise. */
  add(items: Iterable<Item>): Promise<Result> {
    this.#open ??= this.#begin();
    for (const item of items) this.#open.items.push(item);
    return this.#open.result;
  }

  #begin(): { items: Item[]; result: Promise<Result> } {
    const items: Item[] = [];
    const result = new Promise<void>((resolve) => this.#clock.afterTick(resolve)).then(() => {
      this.#open = undefined;
      return this.#run(items);
    });
    return { items, result };
  }
}
