import { afterAll, beforeAll } from 'vitest';
import { describeWith } from '../support/needs.js';
import { startRedisCluster, startRedisWithTls } from '../support/redis.js';
import { startMemcached, startRedis, startValkey } from '../support/servers.js';
import { storeContract } from './contract.js';
import { startMemcachedWithUdp, storeAt } from './support.js';

const subjects = [
  { name: 'memcached', needs: ['memcached'], start: () => startMemcached({ args: ['-m', '256'] }), pushes: false },
  { name: 'memcached over UDP', needs: ['memcached'], start: startMemcachedWithUdp, pushes: false, udp: true },
  { name: 'Redis', needs: ['redis-server'], start: startRedis },
  { name: 'Valkey', needs: ['valkey-server'], start: startValkey },
  { name: 'Redis over TLS', needs: ['redis-server', 'openssl'], start: startRedisWithTls },
  { name: 'Redis Cluster', needs: ['redis-server'], start: startRedisCluster },
];

for (const { name, needs, start, pushes = true, udp } of subjects) {
  describeWith(needs, `the store contract on ${name}`, () => {
    let server: Awaited<ReturnType<typeof start>>;
    beforeAll(async () => {
      server = await start();
    });
    afterAll(() => server.stop());
    storeContract({ open: () => storeAt(server.url, { udp }), pushes });
  });
}
