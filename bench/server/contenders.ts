import { findProgram, type RunningServer } from '../../test/support/processes.js';
import { startMemcached, startMemlease, startValkey } from '../../test/support/servers.js';
import type { Dialect } from './load.js';

export interface Contender {
  name: string;
  dialect: Dialect;
  server: RunningServer;
}

const ONE_THREAD = { args: ['-t', '1', '-m', '2048'] };

/** Runs `measure` on our server and on the peers that are installed, each on one thread with room for every key. */
export async function withContenders<Result>(measure: (contenders: Contender[]) => Promise<Result>): Promise<Result> {
  const contenders: Contender[] = [{ name: 'memlease', dialect: 'text', server: await startMemlease(ONE_THREAD) }];
  try {
    if (findProgram('memcached')) {
      contenders.push({ name: 'memcached', dialect: 'text', server: await startMemcached(ONE_THREAD) });
    }
    if (findProgram('valkey-server')) contenders.push({ name: 'Valkey', dialect: 'resp', server: await startValkey() });
    return await measure(contenders);
  } finally {
    await Promise.all(contenders.map(({ server }) => server.stop()));
  }
}
