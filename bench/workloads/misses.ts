import { type RunningServer, residentBytes } from '../../test/support/processes.js';
import { startMemcached, startMemlease } from '../../test/support/servers.js';
import { formatRatio, printTable } from '../support/table.js';
import { BatchClient, type Entry, getsOf } from './client.js';
import { etcSizesOf, type TraceShape, traceOf } from './etc.js';

const BATCH = 500;
const MEBIBYTE = 2 ** 20;

interface Workload extends TraceShape {
  /** The share of requests that come with a write of an item that lives 2 s, and that nobody reads. */
  transientShare: number;
}

const VARIANTS: Record<string, Partial<Workload>> = {
  zipf: {},
  scans: { scanShare: 0.25 },
  ttls: { transientShare: 0.1 },
};

/** An application that stores what it misses. */
class LookAside {
  requests = 0;
  misses = 0;
  missedBytes = 0;
  readonly #client: BatchClient;

  constructor(client: BatchClient) {
    this.#client = client;
  }

  async read(batch: Entry[], gets: string, alsoStored: Entry[], counts: (index: number) => boolean): Promise<void> {
    const hits = await this.#client.hits(gets);
    const missed = new Set<Entry>();
    for (const [index, entry] of batch.entries()) {
      const isMiss = !hits[index] && !missed.has(entry);
      if (isMiss) missed.add(entry);
      if (!counts(index)) continue;
      this.requests++;
      this.misses += +isMiss;
      this.missedBytes += isMiss ? entry.valueBytes : 0;
    }
    await this.#client.store([...missed, ...alsoStored]);
  }
}

function entryOf(id: number): Entry {
  const { keyBytes, valueBytes } = etcSizesOf(id);
  return { key: `${id}`.padEnd(keyBytes, 'k'), valueBytes };
}

/** In lockstep. It counts the second half of the trace, and no scanned key, since those miss in any cache. */
async function replay(servers: RunningServer[], workload: Workload, entries: Entry[]): Promise<LookAside[]> {
  const trace = traceOf(workload);
  const clients = await Promise.all(servers.map(({ port }) => BatchClient.open(port)));
  const applications = clients.map((client) => new LookAside(client));
  for (let first = 0; first < trace.length; first += BATCH) {
    const batch = Array.from(trace.subarray(first, first + BATCH), (id) =>
      id < entries.length ? entries[id] : entryOf(id),
    );
    const length = BATCH * workload.transientShare;
    const transient = Array.from({ length }, (_, index) => ({ ...entryOf(-1 - first - index), ttl: 2 }));
    const counts = (index: number): boolean => first >= trace.length / 2 && trace[first + index] < workload.keys;
    const gets = getsOf(batch);
    await Promise.all(applications.map((application) => application.read(batch, gets, transient, counts)));
  }
  for (const client of clients) client.close();
  return applications;
}

async function measure(megabytes: string, workload: Workload, entries: Entry[]): Promise<string[]> {
  const options = { args: ['-m', megabytes, '-t', '1'] };
  const servers = await Promise.all([startMemlease(options), startMemcached(options)]);
  try {
    const [ours, stock] = await replay(servers, workload, entries);
    return [
      ...[ours, stock].map(({ misses, requests }) => `${((100 * misses) / requests).toFixed(2)}%`),
      formatRatio(ours.misses / stock.misses),
      formatRatio(ours.missedBytes / stock.missedBytes),
      servers.map(({ pid }) => Math.round(residentBytes(pid) / MEBIBYTE)).join(' and '),
    ];
  } finally {
    await Promise.all(servers.map((server) => server.stop()));
  }
}

/** `npm run bench -- misses [megabytes] [keys] [exponent] [requests] [workload]` */
export async function run([
  megabytes = '64',
  keys = '1e6',
  exponent = '0.99',
  requests = '2e7',
  only,
]: string[]): Promise<void> {
  const plain = { keys: +keys, exponent: +exponent, requests: +requests, scanShare: 0, transientShare: 0 };
  const entries = Array.from({ length: plain.keys }, (_, id) => entryOf(id));
  const rows: string[][] = [];
  for (const [name, variant] of Object.entries(VARIANTS)) {
    if (only !== undefined && only !== name) continue;
    rows.push([name, ...(await measure(megabytes, { ...plain, ...variant }, entries))]);
  }
  console.log(`Misses in ${megabytes} MiB, on ${keys} keys of the ETC model with a Zipf exponent of ${exponent}.`);
  printTable(['', 'memlease', 'memcached', 'ratio', 'ratio of missed bytes', 'resident MiB'], rows);
}
