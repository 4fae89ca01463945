/** A connection that holds buffers. */
export interface Holder {
  /** The room that it waited for is now its own. */
  admit(): void;
  drop(): void;
}

export interface BudgetLimits {
  /** Large requests take turns within this. While all buffers together exceed it, idle holders are dropped. */
  readonly softBytes: number;
  /** Past this, the holders that moved bytes least recently are dropped at once. */
  readonly hardBytes: number;
  readonly idleMs: number;
}

export const BUDGET_LIMITS: BudgetLimits = { softBytes: 32 * 2 ** 20, hardBytes: 96 * 2 ** 20, idleMs: 5000 };

/** Caps the bytes that one thread's connections hold: unfinished requests, and replies that are not being read. */
export class BufferBudget {
  readonly #limits: BudgetLimits;
  /** In the order in which they last moved bytes. */
  readonly #holders = new Map<Holder, { bytes: number; activeAt: number }>();
  readonly #admitted = new Map<Holder, number>();
  readonly #waiting = new Map<Holder, number>();
  #heldBytes = 0;
  #admittedBytes = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(limits: BudgetLimits) {
    this.#limits = limits;
  }

  /** Records what a holder has, now that it has moved some bytes. */
  hold(holder: Holder, bytes: number): void {
    this.#heldBytes += bytes - (this.#holders.get(holder)?.bytes ?? 0);
    this.#holders.delete(holder);
    if (bytes === 0) return;
    this.#holders.set(holder, { bytes, activeAt: performance.now() });
    if (this.#heldBytes <= this.#limits.softBytes) return;
    for (const stalest of this.#holders.keys()) {
      if (this.#heldBytes <= this.#limits.hardBytes || stalest === holder) break;
      stalest.drop();
    }
    this.#watch();
  }

  /** Asks for room to receive a large request. If this is false, `admit` is called when the room is there. */
  enter(holder: Holder, bytes: number): boolean {
    if (this.#admitted.has(holder)) return true;
    if (this.#waiting.size === 0 && this.#tryAdmit(holder, bytes)) return true;
    this.#waiting.set(holder, bytes);
    this.#watch();
    return false;
  }

  /** Gives back the room from `enter`, or stops waiting for it. */
  leave(holder: Holder): void {
    this.#admittedBytes -= this.#admitted.get(holder) ?? 0;
    if (!this.#admitted.delete(holder) && !this.#waiting.delete(holder)) return;
    for (const [waiter, bytes] of this.#waiting) {
      if (!this.#tryAdmit(waiter, bytes)) return;
      this.#waiting.delete(waiter);
      waiter.admit();
    }
  }

  #tryAdmit(holder: Holder, bytes: number): boolean {
    if (this.#admittedBytes > 0 && this.#admittedBytes + bytes > this.#limits.softBytes) return false;
    this.#admitted.set(holder, bytes);
    this.#admittedBytes += bytes;
    return true;
  }

  #watch(): void {
    this.#timer ??= setTimeout(() => this.#dropIdle(), this.#limits.idleMs / 4).unref();
  }

  #dropIdle(): void {
    const idleSince = performance.now() - this.#limits.idleMs;
    const isOver = (): boolean => this.#heldBytes > this.#limits.softBytes;
    for (const [holder, { activeAt }] of this.#holders) {
      if (activeAt > idleSince) break;
      const blocksOthers = this.#waiting.size > 0 && this.#admitted.has(holder);
      if (blocksOthers || (isOver() && !this.#waiting.has(holder))) holder.drop();
    }
    this.#timer = undefined;
    if (isOver() || this.#waiting.size > 0) this.#watch();
  }
}
