import type { Plan } from '../analysis/plan.js';
import type { Feed, Fence } from './feed.js';

/** Stands for every table, among the ids of those that were written. */
export const ANY_TABLE = '';

/** Keeps this process's reads of a table off the cache, from its own commit until the tailer has passed it. */
export class OwnWrites {
  readonly #feed: Feed;
  readonly #maxLagMs: number;
  readonly #pending = new Map<string, Fence>();
  #isCatchingUp = false;

  constructor(feed: Feed, maxLagMs: number) {
    this.#feed = feed;
    this.#maxLagMs = maxLagMs;
  }

  /** Costs no query: the next heartbeat clears it, unless a read is waiting. */
  committed(tables: Iterable<string>): void {
    const time = this.#feed.databaseTime();
    for (const table of tables) this.#pending.set(table, { time });
  }

  affect({ reads }: Plan): boolean {
    if (this.#pending.size === 0) return false;
    if (!this.#isPending(ANY_TABLE) && !reads.some(({ relation }) => this.#isPending(relation.id))) return false;
    if (!this.#isCatchingUp) void this.#hurry();
    return true;
  }

  /** Resolves with whether the tailer has passed everything committed before the call. */
  async catchUp(timeoutMs: number, keepsAlive: boolean): Promise<boolean> {
    const deadline = performance.now() + timeoutMs;
    const written = [...this.#pending.values()];
    const now = await this.#feed.probe();
    for (const fence of written) {
      fence.time = Math.min(fence.time, now.time);
      fence.position ??= now.position;
    }
    return this.#feed.waitUntil(() => this.#feed.hasPassed(now) && !this.#feed.problem(), deadline, keepsAlive);
  }

  #isPending(table: string): boolean {
    const fence = this.#pending.get(table);
    if (fence && this.#feed.hasPassed(fence)) this.#pending.delete(table);
    return this.#pending.has(table);
  }

  async #hurry(): Promise<void> {
    this.#isCatchingUp = true;
    await this.catchUp(this.#maxLagMs, false).catch(() => {});
    this.#isCatchingUp = false;
  }
}
