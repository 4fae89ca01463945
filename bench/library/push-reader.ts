import { once } from 'node:events';
import { setImmediate as turn } from 'node:timers/promises';
import { createCache } from 'memlease';

const cache = createCache({ servers: [process.argv[2]], local: { maxSize: '1mb', maxAge: '1h' } });
let loadedAt = 0n;
const rows = cache.define('row', {
  ttl: '1h',
  load() {
    loadedAt = process.hrtime.bigint();
    return 0;
  },
});

process.on('disconnect', () => process.exit());
for (;;) {
  do await rows.get(1);
  while (!(await rows.explain(1)).inLocalTier);
  loadedAt = 0n;
  process.send?.('holding a local copy');
  // The read that finds the copy gone began at this time.
  let readAt = 0n;
  while (loadedAt === 0n) {
    await turn();
    readAt = process.hrtime.bigint();
    await rows.get(1);
  }
  process.send?.(`${readAt}`);
  await once(process, 'message');
}
