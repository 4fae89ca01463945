import { DIALECTS, withProxies } from '../router.js';
import type { DataSet, Shape } from '../server/load.js';
import type { Row } from './row.js';

const ROUND_MS = 200;

const GET: Shape = { connections: 20, keysPerGet: 1, depth: 1, setShare: 0 };
const BATCH: Shape = { ...GET, keysPerGet: 40 };
const SET: Shape = { ...GET, setShare: 1 };

const CASES: { name: string; data: DataSet; shapes: Record<string, Shape> }[] = [
  {
    name: '10 B',
    data: { keys: 50_000, valueBytes: 10 },
    shapes: { '40-key gets': BATCH, '40 pipelined sets': { ...SET, depth: 40 } },
  },
  {
    name: '400 B',
    data: { keys: 50_000, valueBytes: 400 },
    shapes: {
      'gets on 1 connection': { ...GET, connections: 1 },
      'gets on 5,000 connections': { ...GET, connections: 5000 },
      '40-key gets': BATCH,
      '40-key gets, skewed': { ...BATCH, skewed: true },
      '40-key misses': { ...BATCH, misses: true },
    },
  },
  { name: '20 KB', data: { keys: 5000, valueBytes: 20_000 }, shapes: { gets: GET, sets: SET } },
  { name: '1 MB', data: { keys: 100, valueBytes: 1_000_000 }, shapes: { gets: GET, sets: SET } },
];

/** Keys per proxy CPU-second. */
export async function survey(filter: string): Promise<Row[]> {
  const rows: Row[] = [];
  for (const dialect of DIALECTS) {
    await withProxies(dialect, async (proxies) => {
      for (const { name, data, shapes } of CASES) {
        const wanted = Object.entries(shapes).filter(([title]) => `${dialect} ${name}, ${title}`.includes(filter));
        if (wanted.length > 0) await proxies.fill(data);
        for (const [title, shape] of wanted) {
          const { ratios } = await proxies.compare(data, shape, ROUND_MS);
          rows.push({
            interface: `route, ${dialect}`,
            input: `${name}, ${title}`,
            peer: 'twemproxy',
            ratio: ratios.twemproxy,
          });
        }
      }
    });
  }
  return rows;
}
