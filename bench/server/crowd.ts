import { overfillInACrowd } from '../../test/server/crowd.js';
import { residentBytes } from '../../test/support/processes.js';
import { startMemlease } from '../../test/support/servers.js';
import { printTable } from '../support/table.js';

const MEBIBYTE = 2 ** 20;

/** `npm run bench -- crowd [megabytes…]` */
export async function run(limits: string[]): Promise<void> {
  const rows: string[][] = [];
  for (const megabytes of limits.length > 0 ? limits : ['64', '256']) {
    const server = await startMemlease({ args: ['-t', '2', '-m', megabytes] });
    try {
      await overfillInACrowd(server.port, Number(megabytes) * MEBIBYTE);
      const peak = residentBytes(server.pid, 'VmHWM') / MEBIBYTE;
      rows.push([megabytes, peak.toFixed(0), (peak - Number(megabytes)).toFixed(0)]);
    } finally {
      await server.stop();
    }
  }
  console.log('MiB on two threads, overfilled tenfold, with 5,000 connections and 50 more that never read.');
  printTable(['limit', 'peak resident', 'over the limit'], rows);
}
