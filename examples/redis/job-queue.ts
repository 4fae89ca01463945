import { randomUUID } from 'node:crypto';
import type { Connection } from './connect.js';

/**
 * A job is always in a list: the queue's, or that of the worker who took it. A worker keeps a key alive, and once that
 * has expired its jobs go back. So a job runs at least once, and again only if its worker fell silent.
 */
export class JobQueue {
  readonly #redis: Connection;
  readonly #name: string;

  constructor(redis: Connection, name: string) {
    this.#redis = redis;
    this.#name = name;
  }

  async add(job: string): Promise<void> {
    await this.#redis.send('LPUSH', `${this.#name}:waiting`, job);
  }

  /** Runs jobs until `signal` aborts or one throws. It blocks `own`, a connection that nothing else may use. */
  async work(
    own: Connection,
    run: (job: string) => Promise<void>,
    signal: AbortSignal,
    leaseMs = 30_000,
  ): Promise<void> {
    const worker = `${this.#name}:worker:${randomUUID()}`;
    const renew = (): Promise<unknown> =>
      this.#redis.transaction(['SET', `${worker}:alive`, 1, 'PX', leaseMs], ['SADD', `${this.#name}:workers`, worker]);
    // A renewal that fails is made up for by the next, or the lease lapses and the jobs go to another worker.
    const heartbeat = setInterval(() => renew().catch(() => {}), leaseMs / 3);
    try {
      while (!signal.aborted) {
        await renew();
        const job = await own.send<string | null>(
          'BLMOVE',
          `${this.#name}:waiting`,
          worker,
          'RIGHT',
          'LEFT',
          leaseMs / 3000,
        );
        if (job === null) continue;
        await run(job);
        await own.send('LREM', worker, 1, job);
      }
    } finally {
      clearInterval(heartbeat);
    }
  }

  /** Returns the jobs of dead workers to the front of the queue. Call it now and then, from any process. */
  async recover(): Promise<number> {
    let recovered = 0;
    for (const worker of await this.#redis.send<string[]>('SMEMBERS', `${this.#name}:workers`)) {
      if ((await this.#redis.send('EXISTS', `${worker}:alive`)) === 1) continue;
      while ((await this.#redis.send('LMOVE', worker, `${this.#name}:waiting`, 'LEFT', 'RIGHT')) !== null) recovered++;
      // Last, so that a crash here loses nothing. A worker that was only slow registers again with its next renewal.
      await this.#redis.send('SREM', `${this.#name}:workers`, worker);
    }
    return recovered;
  }
}
