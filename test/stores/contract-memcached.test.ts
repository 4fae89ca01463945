import { afterAll, beforeAll } from 'vitest';
import { describeWith } from '../support/needs.js';
import type { RunningServer } from '../support/processes.js';
import { startMemcached } from '../support/servers.js';
import { storeContract } from './contract.js';
import { storeAt } from './support.js';

describeWith(['memcached'], 'the store contract on memcached', () => {
  let server: RunningServer;
  beforeAll(async () => {
    server = await startMemcached({ args: ['-m', '256'] });
  });
  afterAll(() => server.stop());
  storeContract({ open: () => storeAt(server.url), pushes: false });
});
