import { ReplyWriter } from '../../protocol/resp/reply.js';
import { Request } from '../../protocol/resp/request.js';
import { Client } from './client.js';
import { Job } from './job.js';
import type { Runtime } from './runtime.js';

/**
 * Runs commands with no socket behind them, as for a replay. They skip authentication, disabled names and the journal's
 * refusal, and never wait: a write to a collection that a client is reading in slices answers `-TRYAGAIN` and changes
 * nothing. They run at `engine.now`, which the caller sets. Their effects reach the journal as any others do.
 */
export class Runner {
  readonly client = new Client(0, undefined, 0);
  readonly #runtime: Runtime;
  readonly #reply = new ReplyWriter();
  readonly #exec = Request.of(['EXEC']);

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /** The reply in RESP2, valid until the next run. */
  run(request: Request): Buffer {
    const { engine, executor, table, waiters } = this.#runtime;
    const { output } = this.#reply;
    output.clear();
    executor.run(this.client, new Job(request, table.find(request)).aim(engine, this.client.database), this.#reply);
    waiters.serveReady();
    return output.region.bytes.subarray(0, output.length);
  }

  /** Runs the requests as one transaction. The reply is that of EXEC. */
  runTogether(requests: readonly Request[]): Buffer {
    const jobs = requests.map((request) => new Job(request, this.#runtime.table.find(request)));
    this.client.transaction = { jobs, bytes: 0, isBroken: false };
    return this.run(this.#exec);
  }
}
