import { setTimeout as sleep } from 'node:timers/promises';
import memjs from 'memjs';
import { createCache } from 'memlease';

// Reads ten hot keys, and tells its parent the time of each database query.
const [mode, port] = process.argv.slice(2);
const QUERY_MS = 50;

async function query(): Promise<string> {
  process.send?.(Date.now());
  return sleep(QUERY_MS, 'value');
}

const client = memjs.Client.create(`127.0.0.1:${port}`, { timeout: 10 });
const hot = createCache({ servers: [`memcached://127.0.0.1:${port}`] }).define('hot', { ttl: '1h', load: query });

async function plainRead(id: number): Promise<void> {
  if (!(await client.get(`ml:hot:${id}`)).value) await client.set(`ml:hot:${id}`, await query(), {});
}

process.on('disconnect', () => process.exit());
setInterval(() => {
  for (let id = 0; id < 10; id++) void (mode === 'leases' ? hot.get(id) : plainRead(id));
}, 4);
process.send?.('ready');
