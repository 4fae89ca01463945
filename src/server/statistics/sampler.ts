const enum Field {
  Seen,
  /** The value of `Seen` at which the next sample is taken. */
  Next,
  /** One in so many events is sampled. */
  Stride,
  SamplesLeft,
  SeenBeforePeriod,
  Count = 8,
}

/** A burst that outruns its stride doubles it after each such share of a period's budget. */
const BURST_SHARE = 0.25;

/**
 * Counts one thread's events of several kinds, and picks about `budget` of each kind in a period: all of them while
 * they are few. Gaps are random, so that no rhythm in the traffic can hide a key.
 */
export class Sampler {
  readonly #state: Float64Array;
  readonly #budget: number;

  static lengthFor(kinds: number): number {
    return kinds * Field.Count;
  }

  constructor(state: Float64Array, budget: number) {
    this.#state = state;
    this.#budget = budget;
  }

  /** Counts an event. If it returns true, call `take`. */
  isDue(kind: number): boolean {
    const at = kind * Field.Count;
    return ++this.#state[at + Field.Seen] >= this.#state[at + Field.Next];
  }

  /** Returns how many events the sample stands for. */
  take(kind: number): number {
    const state = this.#state;
    const at = kind * Field.Count;
    const weight = state[at + Field.Stride] || 1;
    if (--state[at + Field.SamplesLeft] > 0) this.#aim(at, weight);
    else this.#restart(at, weight * 2, this.#budget * BURST_SHARE);
    return weight;
  }

  total(kind: number): number {
    return this.#state[kind * Field.Count + Field.Seen];
  }

  /** Fits each stride to the period that has ended. Any thread may call it: a race costs one sample its true weight. */
  beginPeriod(): void {
    const state = this.#state;
    for (let at = 0; at < state.length; at += Field.Count) {
      const seen = state[at + Field.Seen];
      const stride = Math.ceil((seen - state[at + Field.SeenBeforePeriod]) / this.#budget);
      state[at + Field.SeenBeforePeriod] = seen;
      this.#restart(at, Math.max(1, stride), this.#budget * (1 + BURST_SHARE));
    }
  }

  #restart(at: number, stride: number, samples: number): void {
    this.#state[at + Field.Stride] = stride;
    this.#state[at + Field.SamplesLeft] = samples;
    this.#aim(at, stride);
  }

  #aim(at: number, stride: number): void {
    const skipped = stride === 1 ? 0 : Math.floor(Math.log(1 - Math.random()) / Math.log1p(-1 / stride));
    this.#state[at + Field.Next] = this.#state[at + Field.Seen] + 1 + skipped;
  }
}
