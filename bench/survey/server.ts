import { availableParallelism } from 'node:os';
import type { RunningServer } from '../../test/support/processes.js';
import { startMemcached, startMemlease, startMemleaseResp, startValkey } from '../../test/support/servers.js';
import { applyLoad, type Dialect, fill, keysPerCpuSecond } from '../server/load.js';
import { compare } from '../support/compare.js';
import { pinToCores } from '../support/cpu.js';
import { GROUPS, type Group } from './inputs.js';
import type { Row } from './row.js';

const ROUND_MS = 200;
/** The compiler works through each new path first, and its time would be counted. */
const WARM_UP_MS = 400;
const OPTIONS = { args: ['-t', '1', '-m', '4096', '-c', '12000'] };

/** A peer is a server that a client of the dialect could be pointed at. */
interface Pairing {
  dialects: Dialect[];
  peer: string;
  start(): Promise<RunningServer[]>;
}

const PAIRINGS: Pairing[] = [
  {
    dialects: ['text', 'meta', 'binary'],
    peer: 'memcached',
    start: () => Promise.all([startMemlease(OPTIONS), startMemcached(OPTIONS)]),
  },
  { dialects: ['resp'], peer: 'Valkey', start: () => Promise.all([startMemleaseResp(OPTIONS), startValkey()]) },
];

async function surveyGroup({ dialects, peer, start }: Pairing, group: Group, filter: string): Promise<Row[]> {
  const { name, data, shapes } = group;
  const cases = dialects
    .flatMap((dialect) =>
      Object.entries(shapes).map(([title, shape]) => ({ dialect, input: `${name}, ${title}`, shape })),
    )
    .filter(({ dialect, input }) => `${dialect} ${input}`.includes(filter));
  if (cases.length === 0) return [];
  const servers = await start();
  try {
    for (const { pid } of servers) pinToCores(pid, '0');
    for (const { port } of servers) await fill(port, dialects[0], data);
    const rows: Row[] = [];
    for (const { dialect, input, shape } of cases) {
      for (const { port } of servers) await applyLoad(port, dialect, data, shape, WARM_UP_MS);
      const [ours, theirs] = servers.map((server) => () => keysPerCpuSecond(server, dialect, data, shape, ROUND_MS));
      const { ratios } = await compare({ ours, theirs });
      rows.push({ interface: `serve, ${dialect}`, input, peer, ratio: ratios.theirs });
    }
    return rows;
  } finally {
    await Promise.all(servers.map((server) => server.stop()));
  }
}

/** Keys per server CPU-second, with each server on one thread of one core. */
export async function survey(filter: string): Promise<Row[]> {
  const lastCore = availableParallelism() - 1;
  const rows: Row[] = [];
  pinToCores(process.pid, `${lastCore}`);
  for (const pairing of PAIRINGS) {
    for (const group of GROUPS) rows.push(...(await surveyGroup(pairing, group, filter)));
  }
  pinToCores(process.pid, `0-${lastCore}`);
  return rows;
}
