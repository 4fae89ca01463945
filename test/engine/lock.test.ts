import { spawnSync } from 'node:child_process';
import { expect, it } from 'vitest';

const moduleUrl = (name: string) => new URL(`../../dist/engine/${name}.js`, import.meta.url);

it('ends the process when a thread dies holding a lock, and says why', () => {
  const holder = `import('${moduleUrl('engine')}').then(({ Engine }) =>
    new Engine(require('node:worker_threads').workerData).shards[0].lock())`;
  const program = `
    const { Worker } = require('node:worker_threads');
    Promise.all([import('${moduleUrl('engine')}'), import('${moduleUrl('memory')}')]).then(([{ Engine }, memory]) => {
      const workerData = memory.createEngineMemory(2 ** 20);
      // Naps are counted, so shorter ones bring the verdict sooner.
      const { wait } = Atomics;
      Atomics.wait = (words, at, value) => wait(words, at, value, 1);
      new Worker(${JSON.stringify(holder)}, { eval: true, workerData }).on('exit', () => {
        new Engine(workerData).shards[0].lock();
        console.log('went on');
      });
    });`;
  expect(spawnSync(process.execPath, ['-e', program], { encoding: 'utf8', timeout: 20_000 })).toMatchObject({
    signal: 'SIGKILL',
    stdout: '',
    stderr: expect.stringContaining('a thread stopped while it held a lock'),
  });
});
