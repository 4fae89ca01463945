import { availableParallelism } from 'node:os';
import { freePort, type RunningServer, residentBytes } from '../../test/support/processes.js';
import { startMemlease } from '../../test/support/servers.js';
import { applyLoad, type DataSet, fill, keysPerCpuSecond } from '../server/load.js';
import { SHAPES } from '../server/shapes.js';
import { median } from '../support/compare.js';
import { pinToCores } from '../support/cpu.js';
import { printTable } from '../support/table.js';

/** Short turns, since the machine's speed drifts by more than the cost being measured. */
const TURN_MS = 120;
const TURNS = 15;
const WARM_UP_MS = 1000;

/** For each shape, the ratio of each turn; and the extra resident bytes. */
async function measurePair(data: DataSet): Promise<{ ratios: number[][]; extraBytes: number }> {
  const args = ['-t', '1', '-m', '2048'];
  const httpPort = await freePort();
  const plain = await startMemlease({ args });
  const watched = await startMemlease({ args: [...args, '--http-port', `${httpPort}`] });
  const page = setInterval(() => fetch(`http://127.0.0.1:${httpPort}/snapshot`).then(drain, () => {}), 1000);
  try {
    for (const server of [plain, watched]) {
      pinToCores(server.pid, '0');
      await fill(server.port, 'text', data);
      await applyLoad(server.port, 'text', data, SHAPES['95-key gets'], 2500);
      // The compiler's threads count as the server's, and each new shape sets them to work.
      for (const shape of Object.values(SHAPES)) await applyLoad(server.port, 'text', data, shape, WARM_UP_MS);
    }
    const ratios: number[][] = [];
    for (const shape of Object.values(SHAPES)) {
      const turns: number[] = [];
      const speedOf = (server: RunningServer): Promise<number> =>
        keysPerCpuSecond(server, 'text', data, shape, TURN_MS);
      while (turns.length < TURNS) turns.push((await speedOf(plain)) / (await speedOf(watched)));
      ratios.push(turns);
    }
    return { ratios, extraBytes: residentBytes(watched.pid) - residentBytes(plain.pid) };
  } finally {
    clearInterval(page);
    await Promise.all([plain.stop(), watched.stop()]);
  }
}

function drain(response: Response): Promise<unknown> {
  return response.arrayBuffer().catch(() => {});
}

/** `npm run bench -- statistics [pairs of servers] [keys] [value bytes]` */
export async function run([pairs = '4', keys = '1000000', valueBytes = '135']: string[]): Promise<void> {
  const lastCore = availableParallelism() - 1;
  const results: Awaited<ReturnType<typeof measurePair>>[] = [];
  pinToCores(process.pid, `${lastCore}`);
  try {
    while (results.length < +pairs) results.push(await measurePair({ keys: +keys, valueBytes: +valueBytes }));
  } finally {
    pinToCores(process.pid, `0-${lastCore}`);
  }
  const percent = (ratios: number[]): string => `${((median(ratios) - 1) * 100).toFixed(1)}%`;
  const rowOf = (name: string, byPair: number[][]): string[] => [
    name,
    percent(byPair.flat()),
    byPair.map(percent).join(', '),
  ];
  console.log(`Extra CPU for each key with --http-port and a page open; ${keys} keys, values of ${valueBytes} B.`);
  printTable(
    ['', 'median', 'by pair of servers'],
    [
      ...Object.keys(SHAPES).map((name, shape) =>
        rowOf(
          name,
          results.map(({ ratios }) => ratios[shape]),
        ),
      ),
      rowOf(
        'all',
        results.map(({ ratios }) => ratios.flat()),
      ),
    ],
  );
  console.log(
    `\nExtra resident memory: ${Math.round(median(results.map(({ extraBytes }) => extraBytes)) / 2 ** 20)} MiB`,
  );
}
