import { residentBytes } from '../../test/support/processes.js';
import { printTable } from '../support/table.js';
import { withContenders } from './contenders.js';
import { fill } from './load.js';

/** Stored before the first reading, so that compiled code and buffers are not counted as items. */
const WARM_UP_KEYS = 200_000;

/** `npm run bench -- memory [keys]` */
export async function run([keys = '1000000']: string[]): Promise<void> {
  const rows: string[][] = [];
  let names: string[] = [];
  for (const valueBytes of [20, 135, 1000]) {
    await withContenders(async (contenders) => {
      names = contenders.map(({ name }) => name);
      const row = [`${valueBytes} B`];
      for (const { server, dialect } of contenders) {
        await fill(server.port, dialect, { keys: WARM_UP_KEYS, valueBytes });
        const before = residentBytes(server.pid);
        await fill(server.port, dialect, { keys: WARM_UP_KEYS + Number(keys), valueBytes }, WARM_UP_KEYS);
        row.push(((residentBytes(server.pid) - before) / Number(keys)).toFixed(1));
      }
      rows.push(row);
    });
  }
  console.log(`Resident bytes for each of ${keys} more items, with keys of 20 B and no expiry.`);
  printTable(['value', ...names], rows);
}
