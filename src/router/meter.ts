import { Latency, recordLatency } from '../core/latency.js';

/** Counts what the servers answer, batch by batch. */
export class Meter {
  hits = 0;
  misses = 0;
  commands = 0;
  readonly latency = new Float64Array(Latency.Length);

  record(keys: number, hits: number, commands: number, ms: number): void {
    this.hits += hits;
    this.misses += keys - hits;
    this.commands += commands;
    recordLatency(this.latency, ms);
  }
}
