import type { RunningServer } from '../../test/support/processes.js';
import { startMemcached } from '../../test/support/servers.js';
import { median } from '../support/compare.js';

/** One of the paper's mechanisms, measured without and with it. */
export interface Experiment {
  readonly mechanism: string;
  readonly measure: string;
  readonly paper: string;
  run(): Promise<[off: string, on: string]>;
}

export async function withMemcached<Result>(
  count: number,
  use: (servers: RunningServer[]) => Promise<Result>,
  start: () => Promise<RunningServer> = startMemcached,
): Promise<Result> {
  const servers = await Promise.all(Array.from({ length: count }, () => start()));
  try {
    return await use(servers);
  } finally {
    await Promise.all(servers.map((server) => server.stop()));
  }
}

export const urlsOf = (servers: readonly RunningServer[]): string[] => servers.map(({ url }) => url);
export const range = (length: number, from = 0): number[] => Array.from({ length }, (_, index) => from + index);
export const ROWS = {
  ttl: '1h',
  loadMany: (ids: number[]) => new Map(ids.map((id) => [id, 'x'.repeat(135)])),
} as const;

/** The median time of `work`, in microseconds, with `concurrency` of them side by side for a second. */
export async function medianMicroseconds(work: () => Promise<unknown>, concurrency = 1): Promise<string> {
  const times: number[] = [];
  const end = performance.now() + 1000;
  const repeat = async (): Promise<void> => {
    for (let start = performance.now(); start < end; start = performance.now()) {
      await work();
      times.push((performance.now() - start) * 1000);
    }
  };
  await Promise.all(range(concurrency).map(repeat));
  return Math.round(median(times)).toLocaleString('en-US');
}
