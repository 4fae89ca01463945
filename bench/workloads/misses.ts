import { type RunningServer, residentBytes } from '../../test/support/processes.js';
import { startMemcached, startMemlease } from '../../test/support/servers.js';
import { formatRatio, printTable } from '../support/table.js';
import { BatchClient } from './client.js';
import { etcSizesOf, type TraceShape, traceOf } from './etc.js';

const BATCH = 500;
const MEBIBYTE = 2 ** 20;
const SHORT_TTL_SECONDS = 2;

interface Workload extends TraceShape {
  /** The share of requests that come with a write of a short-lived item, which nobody reads. */
  transientShare: number;
}

interface Outcome {
  missRatio: number;
  byteMissRatio: number;
  residentBytes: number;
}

/** Stores what it misses. It counts the second half of the trace, and no scanned key, since those miss in any cache. */
async function replay(server: RunningServer, trace: Int32Array, workload: Workload): Promise<Outcome> {
  const client = await BatchClient.open(server.port);
  const counted = { requests: 0, misses: 0, bytes: 0, missedBytes: 0 };
  for (let first = 0; first < trace.length; first += BATCH) {
    const batch = Array.from(trace.subarray(first, first + BATCH), (id) => {
      const { keyBytes, valueBytes } = etcSizesOf(id);
      return { id, key: `${id}`.padEnd(keyBytes, 'k'), valueBytes };
    });
    const hits = await client.hits(batch.map(({ key }) => key));
    const missed = new Map(batch.filter((_, index) => !hits[index]).map((entry) => [entry.key, entry]));
    const transient = batch.slice(0, BATCH * workload.transientShare);
    await client.store([
      ...[...missed.values()].map(({ key, valueBytes }): [string, number] => [key, valueBytes]),
      ...transient.map(({ valueBytes }, index): [string, number, number] => [
        `transient:${first + index}`,
        valueBytes,
        SHORT_TTL_SECONDS,
      ]),
    ]);
    for (const { id, key, valueBytes } of first < trace.length / 2 ? [] : batch) {
      if (id >= workload.keys) continue;
      counted.requests++;
      counted.bytes += valueBytes;
      if (!missed.delete(key)) continue;
      counted.misses++;
      counted.missedBytes += valueBytes;
    }
  }
  client.close();
  return {
    missRatio: counted.misses / counted.requests,
    byteMissRatio: counted.missedBytes / counted.bytes,
    residentBytes: residentBytes(server.pid),
  };
}

async function outcomesOf(megabytes: string, workload: Workload): Promise<Outcome[]> {
  const trace = traceOf(workload);
  const outcomes: Outcome[] = [];
  for (const start of [startMemlease, startMemcached]) {
    const server = await start({ args: ['-m', megabytes, '-t', '1'] });
    outcomes.push(await replay(server, trace, workload).finally(() => server.stop()));
  }
  return outcomes;
}

/** `npm run bench -- misses [megabytes] [keys] [exponent] [requests]` */
export async function run([
  megabytes = '64',
  keys = '1e6',
  exponent = '0.99',
  requests = '1e7',
]: string[]): Promise<void> {
  const plain = { keys: +keys, exponent: +exponent, requests: +requests, scanShare: 0, transientShare: 0 };
  const workloads = {
    Zipf: plain,
    'with scans': { ...plain, scanShare: 0.25 },
    'with short TTLs': { ...plain, transientShare: 0.1 },
  };
  const percent = (ratio: number): string => `${(ratio * 100).toFixed(2)}%`;
  const rows: string[][] = [];
  for (const [name, workload] of Object.entries(workloads)) {
    const [ours, theirs] = await outcomesOf(megabytes, workload);
    rows.push([
      name,
      percent(ours.missRatio),
      percent(theirs.missRatio),
      formatRatio(ours.missRatio / theirs.missRatio),
      formatRatio(ours.byteMissRatio / theirs.byteMissRatio),
      [ours, theirs].map((outcome) => Math.round(outcome.residentBytes / MEBIBYTE)).join(' and '),
    ]);
  }
  console.log(`Misses in ${megabytes} MiB, on ${keys} keys of the ETC model with a Zipf exponent of ${exponent}.`);
  printTable(['', 'memlease', 'memcached', 'ratio', 'ratio of missed bytes', 'resident MiB'], rows);
}
