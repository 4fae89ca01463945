import { once } from 'node:events';
import { setFlagsFromString } from 'node:v8';
import { Worker } from 'node:worker_threads';
import { createEngineMemory } from '../engine/memory.js';
import { bindPort, listenError } from '../transport/inbound/listener.js';
import { Counters } from './counters.js';
import type { ServerSettings, SharedState } from './settings.js';
import { ServerThread } from './thread.js';
import type { WorkerData } from './worker.js';

/** Serving allocates next to nothing, so V8's default of 48 MB for new objects would be resident for no gain. */
const WORKER_YOUNG_GENERATION_MB = 6;

/** A request runs through many small functions. V8's default budget leaves half of them as calls, which costs 15%. */
const INLINING_FLAGS = '--max-inlined-bytecode-size-cumulative=5000 --max-inlined-bytecode-size=1000';

export interface Server {
  readonly port: number;
  /** Closes every connection. The caller must then end the process, which alone frees the port. */
  stop(): Promise<void>;
}

/** Serves on this thread and `threads - 1` workers. An error in a worker is uncaught here, and ends the process. */
export async function startServer(requested: ServerSettings): Promise<Server> {
  setFlagsFromString(INLINING_FLAGS);
  const memory = createEngineMemory(requested.memoryBytes);
  const { handle, port } = await bindPort(requested.host, requested.port);
  const settings = { ...requested, port };
  const counters = Counters.allocate(settings.threads);
  const shared: SharedState = { settings, memory, counters, flushes: new SharedArrayBuffer(4) };

  const main = new ServerThread(shared, 0);
  await main.listen(settings.threads === 1 ? handle : { fd: handle.fd }).catch((error) => {
    throw listenError(settings.host, port, error.code);
  });
  const workers = Array.from({ length: settings.threads - 1 }, (_, index) =>
    startWorker({ shared, number: index + 1, descriptor: handle.fd }),
  );
  const allAnswer = (): Promise<unknown> => Promise.all(workers.map((worker) => once(worker, 'message')));
  await allAnswer();

  return {
    port,
    async stop() {
      main.stop();
      for (const worker of workers) worker.postMessage('stop');
      await allAnswer();
    },
  };
}

function startWorker(workerData: WorkerData): Worker {
  const resourceLimits = { maxYoungGenerationSizeMb: WORKER_YOUNG_GENERATION_MB };
  return new Worker(new URL('./worker.js', import.meta.url), { workerData, resourceLimits });
}
