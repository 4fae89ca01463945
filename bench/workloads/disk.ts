import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type RunningServer, residentBytes } from '../../test/support/processes.js';
import { startMemlease } from '../../test/support/servers.js';
import { applyLoad, type DataSet, fill, type Shape } from '../server/load.js';
import { compare } from '../support/compare.js';
import { cpuSecondsOf } from '../support/cpu.js';
import { formatRatio, formatThousands, printTable } from '../support/table.js';
import { BatchClient, getsOf } from './client.js';

const MEGABYTES = 64;
const MEBIBYTE = 2 ** 20;
const ROUND_MS = 500;
const SHAPES: Record<string, Shape> = {
  'single gets': { connections: 32, keysPerGet: 1, depth: 1, setShare: 0 },
  '24-key gets': { connections: 16, keysPerGet: 24, depth: 1, setShare: 0 },
  '95-key gets': { connections: 16, keysPerGet: 95, depth: 1, setShare: 0 },
};

async function countHits(port: number, { keys, valueBytes }: DataSet): Promise<number> {
  const client = await BatchClient.open(port);
  let hits = 0;
  for (let first = 0; first < keys; first += 500) {
    const ids = Array.from({ length: Math.min(500, keys - first) }, (_, index) => `${first + index}`);
    const entries = ids.map((id) => ({ key: `user:post:${id.padStart(10, '0')}`, valueBytes }));
    hits += (await client.hits(getsOf(entries))).filter(Boolean).length;
  }
  client.close();
  return hits;
}

async function perSecond(count: number, work: Promise<unknown>): Promise<string> {
  const startedAt = performance.now();
  await work;
  return `${formatThousands((count * 1000) / (performance.now() - startedAt))} thousand a second`;
}

async function keysPerCpuSecond({ pid, port }: RunningServer, data: DataSet, shape: Shape): Promise<number> {
  const before = cpuSecondsOf(pid);
  return (await applyLoad(port, 'text', data, shape, ROUND_MS)) / (cpuSecondsOf(pid) - before);
}

async function measure(tiered: RunningServer, plain: RunningServer, valueBytes: number): Promise<void> {
  const all = { keys: Math.ceil((10 * MEGABYTES * MEBIBYTE) / valueBytes), valueBytes };
  console.log(`${all.keys} values of ${valueBytes} B, ten times the limit of ${MEGABYTES} MiB.`);
  console.log(`Stored: ${await perSecond(all.keys, fill(tiered.port, 'text', all))}.`);
  const hits = countHits(tiered.port, all);
  console.log(`Read back on one connection: ${await perSecond(all.keys, hits)}, of which ${await hits} hit.`);
  console.log(`Peak resident memory: ${Math.round(residentBytes(tiered.pid, 'VmHWM') / MEBIBYTE)} MiB.`);

  const hot = { keys: Math.floor(all.keys / 40), valueBytes };
  await fill(plain.port, 'text', hot);
  for (const { port } of [tiered, plain]) {
    for (const shape of Object.values(SHAPES)) await applyLoad(port, 'text', hot, shape, 2 * ROUND_MS);
  }
  const rows: string[][] = [];
  for (const [name, shape] of Object.entries(SHAPES)) {
    const contenders = {
      tiered: () => keysPerCpuSecond(tiered, hot, shape),
      plain: () => keysPerCpuSecond(plain, hot, shape),
    };
    const { figures, ratios } = await compare(contenders, 5);
    rows.push([name, formatThousands(figures.tiered), formatThousands(figures.plain), formatRatio(ratios.plain)]);
  }
  printTable(['memory hits, thousand per CPU-second', 'with a disk tier', 'without', 'ratio'], rows);
}

/** `npm run bench -- disk [value bytes]` */
export async function run([valueBytes = '1000']: string[]): Promise<void> {
  const folder = mkdtempSync(join(tmpdir(), 'memlease-disk-'));
  const args = ['-t', '1', '-m', `${MEGABYTES}`];
  const withDisk = [...args, '--disk-file', join(folder, 'cache'), '--disk-size', '1gb'];
  const [tiered, plain] = await Promise.all([startMemlease({ args: withDisk }), startMemlease({ args })]);
  try {
    await measure(tiered, plain, Number(valueBytes));
  } finally {
    await Promise.all([tiered.stop(), plain.stop()]);
    rmSync(folder, { recursive: true });
  }
}
