import { availableParallelism } from 'node:os';
import { startRouter, startTwemproxy } from '../test/router/support.js';
import { startMemcached, startRedis } from '../test/support/servers.js';
import { applyLoad, type DataSet, type Dialect, fill, type Shape } from './server/load.js';
import { SHAPES } from './server/shapes.js';
import { compare } from './support/compare.js';
import { cpuSecondsOf, pinToCores } from './support/cpu.js';
import { formatRatio, formatThousands, printTable } from './support/table.js';

const ROUND_MS = 600;
/** The compiler works through the first hundred thousand requests, and its time would be counted. */
const WARM_UP_REQUESTS = 150_000;
const SERVERS = 4;

interface Proxy {
  port: number;
  pid: number;
}

async function measure(proxies: Record<string, Proxy>, dialect: Dialect, data: DataSet): Promise<void> {
  const rate = async ({ port, pid }: Proxy, shape: Shape): Promise<number> => {
    const before = cpuSecondsOf(pid);
    return (await applyLoad(port, dialect, data, shape, ROUND_MS)) / (cpuSecondsOf(pid) - before);
  };
  await fill(proxies.twemproxy.port, dialect, data);
  for (let sent = 0; sent < WARM_UP_REQUESTS; ) {
    sent += await applyLoad(proxies.ours.port, dialect, data, SHAPES['single gets'], ROUND_MS);
  }
  const rows: string[][] = [];
  for (const [name, shape] of Object.entries(SHAPES)) {
    // Each shape takes some paths that the others do not.
    await rate(proxies.ours, shape);
    const { figures, ratios } = await compare({
      ours: () => rate(proxies.ours, shape),
      twemproxy: () => rate(proxies.twemproxy, shape),
    });
    rows.push([name, formatThousands(figures.ours), formatThousands(figures.twemproxy), formatRatio(ratios.twemproxy)]);
  }
  printTable([dialect === 'resp' ? 'Redis' : 'memcached', 'memlease route', 'twemproxy', 'ratio'], rows);
}

/** Both proxies stand in front of the same servers and place keys alike. They have a core; all else shares another. */
async function compareProxies(dialect: Dialect, data: DataSet, otherCore: string): Promise<void> {
  const start = () => (dialect === 'resp' ? startRedis() : startMemcached({ args: ['-t', '1', '-m', '1024'] }));
  const servers = await Promise.all(Array.from({ length: SERVERS }, start));
  const router = await startRouter({ servers: servers.map(({ url }) => url), placement: 'twemproxy' });
  const twemproxy = await startTwemproxy(servers, [`redis: ${dialect === 'resp'}`]);
  const ours = { port: router.port, pid: router.pid() };
  for (const { pid } of [ours, twemproxy]) pinToCores(pid, '0');
  for (const { pid } of [process, ...servers]) pinToCores(pid, otherCore);
  try {
    await measure({ ours, twemproxy }, dialect, data);
  } finally {
    await Promise.all([router, twemproxy, ...servers].map((each) => each.stop()));
    pinToCores(process.pid, `0-${otherCore}`);
  }
}

/** `npm run bench -- router [keys] [value bytes] [text|resp]` */
export async function run([keys = '200000', valueBytes = '135', only]: string[]): Promise<void> {
  const data = { keys: Number(keys), valueBytes: Number(valueBytes) };
  const otherCore = `${availableParallelism() - 1}`;
  console.log(
    `Thousand keys per proxy CPU-second; ${SERVERS} servers, ${keys} keys of 20 B, values of ${valueBytes} B.`,
  );
  for (const dialect of ['text', 'resp'] as const) {
    if (only === undefined || only === dialect) await compareProxies(dialect, data, otherCore);
  }
}
