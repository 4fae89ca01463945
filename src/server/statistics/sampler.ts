/** A burst that outruns its stride doubles it after each such share of a period's budget. */
const BURST_SHARE = 0.25;

/**
 * Counts one thread's events of one kind, and picks about `budget` of them in a period: all of them while they are few.
 * Gaps are random, so that no rhythm in the traffic can hide a key.
 */
export class Sampler {
  /** One number, which other threads read. It is brought up to date by each sample and each period. */
  readonly #total: Float64Array;
  readonly #budget: number;
  /** Events to go until the next sample. An event that is passed over touches nothing else. */
  #left = 1;
  #gap = 1;
  /** One in so many events is sampled. */
  #stride = 1;
  #samplesLeft = 0;
  #totalBeforePeriod = 0;

  constructor(total: Float64Array, budget: number) {
    this.#total = total;
    this.#budget = budget;
    this.beginPeriod();
  }

  /** Counts an event. If it returns true, call `take`. */
  isDue(): boolean {
    return --this.#left === 0;
  }

  /** Returns how many events the sample stands for. */
  take(): number {
    const weight = this.#stride;
    if (--this.#samplesLeft <= 0) {
      this.#stride *= 2;
      this.#samplesLeft = this.#budget * BURST_SHARE;
    }
    this.#beginGap();
    return weight;
  }

  /** Fits the stride to the period that has ended. */
  beginPeriod(): void {
    const total = this.#total[0] + this.#gap - this.#left;
    this.#stride = Math.max(1, Math.ceil((total - this.#totalBeforePeriod) / this.#budget));
    this.#samplesLeft = this.#budget * (1 + BURST_SHARE);
    this.#totalBeforePeriod = total;
    this.#beginGap();
  }

  #beginGap(): void {
    this.#total[0] += this.#gap - this.#left;
    const skipped = this.#stride === 1 ? 0 : Math.log(1 - Math.random()) / Math.log1p(-1 / this.#stride);
    // As a small integer, which V8 stores without a box.
    this.#gap = this.#left = (1 + skipped) | 0;
  }
}
