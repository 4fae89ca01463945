/** Work that a close must wait for. */
export class InFlight {
  readonly #work = new Set<Promise<unknown>>();

  track<T>(work: Promise<T>): Promise<T> {
    if (this.#work.has(work)) return work;
    const forget = (): boolean => this.#work.delete(work);
    this.#work.add(work);
    work.then(forget, forget);
    return work;
  }

  async settled(): Promise<void> {
    while (this.#work.size > 0) await this.settledSoFar();
  }

  /** Does not wait for work that begins later. */
  settledSoFar(): Promise<unknown> {
    return Promise.allSettled(this.#work);
  }
}
