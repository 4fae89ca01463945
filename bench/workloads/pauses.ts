import { startMemlease } from '../../test/support/servers.js';
import { printTable } from '../support/table.js';
import { BatchClient } from './client.js';

const BATCH = 100;
const VALUE = 'v'.repeat(20);
/** What an item with a key and a value of 20 B takes, with an expiry and its part of the index. */
const ITEM_BYTES = 70;
const LARGE = `ms large# ${2 ** 20} q\r\n${'v'.repeat(2 ** 20)}\r\n`;

/** Times round trips on one connection. Each includes the work of its own requests, and any pause of the client. */
class Stopwatch {
  readonly rows: (string | number)[][] = [];
  readonly #client: BatchClient;

  constructor(client: BatchClient) {
    this.#client = client;
  }

  async time(name: string, batches: Iterable<string> | AsyncIterable<string>): Promise<void> {
    const times: number[] = [];
    for await (const batch of batches) {
      const startedAt = performance.now();
      const replies = await this.#client.ask(batch);
      times.push(performance.now() - startedAt);
      if (replies.includes('ERROR')) throw new Error(replies);
    }
    const sorted = Float64Array.from(times).sort();
    const quantiles = [0.5, 0.999, 1].map((share) => sorted[Math.ceil(share * sorted.length) - 1].toFixed(2));
    this.rows.push([name, sorted.length, ...quantiles, sorted.filter((ms) => ms > 10).length]);
  }
}

function* sets(first: number, count: number, ttl: number): Generator<string> {
  const tails = Array.from(
    { length: BATCH },
    (_, index) => `${`${index}`.padStart(3, '0')} 20 q T${ttl}\r\n${VALUE}\r\n`,
  );
  for (let batch = first / BATCH; batch < (first + count) / BATCH; batch++) {
    const head = `ms ${`${batch}`.padStart(17, 'k')}`;
    yield head + tails.join(head);
  }
}

async function* untilEmpty(client: BatchClient): AsyncGenerator<string> {
  while ((await client.stat('bytes')) > 0) yield* Array.from({ length: 2000 }, () => 'mg absent\r\n');
}

/** `npm run bench -- pauses [items]` */
export async function run([items = '1e7']: string[]): Promise<void> {
  const count = Number(items);
  const server = await startMemlease({ args: ['-t', '1', '-m', `${Math.ceil((count * ITEM_BYTES) / 2 ** 20)}`] });
  const client = await BatchClient.open(server.port);
  const watch = new Stopwatch(client);
  try {
    const startedAt = performance.now();
    await watch.time('index growth', sets(0, count, 3600));
    const fillSeconds = Math.ceil((performance.now() - startedAt) / 1000);
    await watch.time('eviction', sets(count, count / 5, 3600));
    console.log(`${await client.stat('curr_items')} items, written ${BATCH} to a round trip. Times are in ms.`);
    await watch.time(
      '1 MiB values, which take pages from small items',
      Array.from({ length: 20 }, (_, index) => LARGE.replace('#', `${index}`)),
    );
    await watch.time('flush_all', ['flush_all\r\n']);
    const expiry = Math.ceil(Date.now() / 1000 + 1.5 * fillSeconds);
    await watch.time('writes after flush_all', sets(0, count, expiry));
    await watch.time('gets while all items expire at once', untilEmpty(client));
  } finally {
    client.close();
    await server.stop();
  }
  printTable(['', 'round trips', 'median', 'p99.9', 'longest', 'over 10 ms'], watch.rows);
}
