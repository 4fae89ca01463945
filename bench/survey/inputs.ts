import type { DataSet, Shape } from '../server/load.js';

const GET: Shape = { connections: 20, keysPerGet: 1, depth: 1, setShare: 0 };
const BATCH: Shape = { ...GET, keysPerGet: 40 };
const SET: Shape = { ...GET, setShare: 1 };

export interface Group {
  name: string;
  data: DataSet;
  shapes: Record<string, Shape>;
}

export const GROUPS: Group[] = [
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
