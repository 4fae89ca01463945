import { availableParallelism } from 'node:os';
import { startRouter, startTwemproxy } from '../test/router/support.js';
import { startMemcached, startRedis } from '../test/support/servers.js';
import { applyLoad, type DataSet, type Dialect, fill, keysPerCpuSecond, type Shape } from './server/load.js';
import { SHAPES } from './server/shapes.js';
import { type Comparison, compare } from './support/compare.js';
import { pinToCores } from './support/cpu.js';
import { formatRatio, formatThousands, printTable } from './support/table.js';

const ROUND_MS = 600;
/** The compiler works through the first hundred thousand requests, and its time would be counted. */
const WARM_UP_REQUESTS = 150_000;
const SERVERS = 4;

export const DIALECTS = ['text', 'resp'] as const;

/** Both proxies, in front of the same servers and placing keys alike. */
export interface Proxies {
  fill(data: DataSet): Promise<void>;
  /** Keys per proxy CPU-second, as `ours` and `twemproxy`. */
  compare(data: DataSet, shape: Shape, roundMs: number): Promise<Comparison>;
}

/** The proxies have a core, and all else shares another. */
export async function withProxies<Result>(
  dialect: Dialect,
  measure: (proxies: Proxies) => Promise<Result>,
): Promise<Result> {
  const lastCore = `${availableParallelism() - 1}`;
  const start = () => (dialect === 'resp' ? startRedis() : startMemcached({ args: ['-t', '1', '-m', '1024'] }));
  const servers = await Promise.all(Array.from({ length: SERVERS }, start));
  const router = await startRouter({ servers: servers.map(({ url }) => url), placement: 'twemproxy' });
  const twemproxy = await startTwemproxy(servers, [`redis: ${dialect === 'resp'}`]);
  const ours = { port: router.port, pid: router.pid() };
  for (const { pid } of [ours, twemproxy]) pinToCores(pid, '0');
  for (const { pid } of [process, ...servers]) pinToCores(pid, lastCore);
  try {
    await warmUp(ours.port, dialect);
    return await measure({
      fill: (data) => fill(twemproxy.port, dialect, data),
      async compare(data, shape, roundMs) {
        // Each shape takes some paths that the others do not.
        await applyLoad(ours.port, dialect, data, shape, ROUND_MS);
        return compare({
          ours: () => keysPerCpuSecond(ours, dialect, data, shape, roundMs),
          twemproxy: () => keysPerCpuSecond(twemproxy, dialect, data, shape, roundMs),
        });
      },
    });
  } finally {
    await Promise.all([router, twemproxy, ...servers].map((each) => each.stop()));
    pinToCores(process.pid, `0-${lastCore}`);
  }
}

async function warmUp(port: number, dialect: Dialect): Promise<void> {
  const data = { keys: 1000, valueBytes: 100 };
  await fill(port, dialect, data);
  for (let sent = 0; sent < WARM_UP_REQUESTS; ) {
    sent += await applyLoad(port, dialect, data, SHAPES['single gets'], ROUND_MS);
  }
}

async function measureShapes(proxies: Proxies, data: DataSet): Promise<string[][]> {
  await proxies.fill(data);
  const rows: string[][] = [];
  for (const [name, shape] of Object.entries(SHAPES)) {
    const { figures, ratios } = await proxies.compare(data, shape, ROUND_MS);
    rows.push([name, formatThousands(figures.ours), formatThousands(figures.twemproxy), formatRatio(ratios.twemproxy)]);
  }
  return rows;
}

/** `npm run bench -- router [keys] [value bytes] [text|resp]` */
export async function run([keys = '200000', valueBytes = '135', only]: string[]): Promise<void> {
  const data = { keys: Number(keys), valueBytes: Number(valueBytes) };
  console.log(
    `Thousand keys per proxy CPU-second; ${SERVERS} servers, ${keys} keys of 20 B, values of ${valueBytes} B.`,
  );
  for (const dialect of DIALECTS.filter((dialect) => dialect === (only ?? dialect))) {
    const rows = await withProxies(dialect, (proxies) => measureShapes(proxies, data));
    printTable([dialect === 'resp' ? 'Redis' : 'memcached', 'memlease route', 'twemproxy', 'ratio'], rows);
  }
}
