import { availableParallelism } from 'node:os';
import type { RunningServer } from '../../test/support/processes.js';
import { startMemcached, startMemlease, startMemleaseResp, startValkey } from '../../test/support/servers.js';
import { applyLoad, type DataSet, type Dialect, fill, keysPerCpuSecond, type Shape } from '../server/load.js';
import { compare } from '../support/compare.js';
import { pinToCores } from '../support/cpu.js';
import type { Row } from './row.js';

const ROUND_MS = 200;
/** The compiler works through each new path first, and its time would be counted. */
const WARM_UP_MS = 400;
const OPTIONS = { args: ['-t', '1', '-m', '4096', '-c', '12000'] };

const GET: Shape = { connections: 20, keysPerGet: 1, depth: 1, setShare: 0 };
const BATCH: Shape = { ...GET, keysPerGet: 40 };
const SET: Shape = { ...GET, setShare: 1 };

interface Group {
  name: string;
  data: DataSet;
  shapes: Record<string, Shape>;
}

const GROUPS: Group[] = [
  {
    name: '10 B',
    data: { keys: 300_000, valueBytes: 10 },
    shapes: { '40-key gets': BATCH, '40 pipelined sets': { ...SET, depth: 40 } },
  },
  {
    name: '400 B',
    data: { keys: 300_000, valueBytes: 400 },
    shapes: {
      'gets on 1 connection': { ...GET, connections: 1 },
      'gets on 5,000 connections': { ...GET, connections: 5000 },
      '40-key gets': BATCH,
      '40-key gets, skewed': { ...BATCH, skewed: true },
      '40-key misses': { ...BATCH, misses: true },
    },
  },
  { name: '400 B, ten times the keys', data: { keys: 3_000_000, valueBytes: 400 }, shapes: { '40-key gets': BATCH } },
  { name: '20 KB', data: { keys: 10_000, valueBytes: 20_000 }, shapes: { gets: GET, sets: SET } },
  { name: '1 MB', data: { keys: 200, valueBytes: 1_000_000 }, shapes: { gets: GET, sets: SET } },
];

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
