import { parentPort, workerData } from 'node:worker_threads';
import type { SharedState } from './settings.js';
import { ServerThread } from './thread.js';

export interface WorkerData {
  readonly shared: SharedState;
  readonly number: number;
  readonly descriptor: number;
}

// The worker posts once when it is listening. It is sent one message, to stop, and posts again when it has.
const { shared, number, descriptor } = workerData as WorkerData;
const thread = new ServerThread(shared, number);
await thread.listen({ fd: descriptor });
parentPort?.postMessage('listening');
parentPort?.on('message', () => {
  thread.stop();
  parentPort?.postMessage('stopped');
});
