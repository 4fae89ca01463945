import { parentPort, workerData } from 'node:worker_threads';
import type { Endpoint, SharedState } from './settings.js';
import { ServerThread } from './thread.js';

export interface WorkerData {
  readonly shared: SharedState;
  readonly number: number;
  readonly sockets: readonly { readonly endpoint: Endpoint; readonly fd: number }[];
}

// The worker posts once when it has started, and again when it has carried out each order.
const { shared, number, sockets } = workerData as WorkerData;
const thread = new ServerThread(shared, number);
await thread.prepare();
parentPort?.postMessage('started');
parentPort?.on('message', async (order: 'listen' | 'stop') => {
  if (order === 'stop') thread.stop();
  else for (const { endpoint, fd } of sockets) await thread.listen(endpoint, { fd });
  parentPort?.postMessage('done');
});
