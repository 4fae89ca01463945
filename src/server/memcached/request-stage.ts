import type { Engine } from '../../engine/engine.js';
import type { Key } from '../../engine/key.js';
import { Stage } from '../../engine/stage.js';
import { Command, type Request } from '../../protocol/memcached/request.js';
import { Batch } from '../../protocol/memcached/text-parser.js';
import type { DiskGate } from './disk-gate.js';

/** Readies a batch of requests to be run. */
export class RequestStage {
  /** One for each request that has a key, in order. */
  readonly keys: readonly Key[];
  readonly disk: DiskGate | undefined;
  readonly #engine: Engine;
  readonly #stage: Stage;

  constructor(engine: Engine, disk: DiskGate | undefined) {
    this.disk = disk;
    this.#engine = engine;
    this.#stage = new Stage(engine, Batch.Requests);
    this.keys = this.#stage.keys;
  }

  prepare(requests: readonly Request[], count: number): void {
    this.#engine.tick();
    let staged = 0;
    for (let index = 0; index < count; index++) {
      const { command, keySource, keyStart, keyLength } = requests[index];
      if (command < Command.MetaNoop) this.#engine.aim(this.keys[staged++], keySource, keyStart, keyLength);
    }
    this.#stage.prefetch(staged);
    this.disk?.beginBatch(requests, count, this.keys);
  }
}
