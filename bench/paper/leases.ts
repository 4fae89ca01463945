import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { createCache } from 'memlease';
import { type Experiment, range, withMemcached } from './experiment.js';

const PROCESSES = 4;
const WRITES = 12;
const WRITE_EVERY_MS = 250;

/** The most queries in any one second. */
function peakLoad(mode: string): Promise<string> {
  return withMemcached(1, async ([server]) => {
    const readers = range(PROCESSES).map(() =>
      fork(new URL('./herd-reader.ts', import.meta.url), [mode, `${server.port}`]),
    );
    const times: number[] = [];
    const cache = createCache({ servers: [server.url] });
    const hot = cache.define('hot', { ttl: '1h', load: (_: number) => '' });
    const write = (): Promise<unknown> => hot.invalidateMany(range(10)).then(() => sleep(WRITE_EVERY_MS));
    await Promise.all(readers.map((reader) => once(reader, 'message')));
    await write();
    for (const reader of readers) reader.on('message', (time: number) => times.push(time));
    for (let count = 0; count < WRITES; count++) await write();
    await Promise.all([cache.close(), ...readers.map((reader) => reader.kill() && once(reader, 'exit'))]);
    const inSecondFrom = (start: number): number => times.filter((time) => time >= start && time < start + 1000).length;
    return Math.max(...times.map(inSecondFrom)).toLocaleString('en-US');
  });
}

export const leases: Experiment = {
  mechanism: 'Leases',
  measure: 'peak database queries a second',
  paper: '17,000 to 1,300',
  run: async () => [await peakLoad('plain'), await peakLoad('leases')],
};
