import { availableParallelism } from 'node:os';
import type { Command } from 'commander';
import { hostName, integerBetween } from './arguments.js';
import { stopOnSignal } from './signals.js';
import { VERSION } from './version.js';

const MEGABYTE = 2 ** 20;

/** Threads share a port through its descriptor, which sockets on Windows do not have. */
const MAX_THREADS = process.platform === 'win32' ? 1 : 64;

interface ServeOptions {
  listen: string;
  port: number;
  memoryLimit: number;
  threads: number;
}

export function addServeCommand(program: Command): void {
  const threads = Math.min(4, availableParallelism(), MAX_THREADS);
  program
    .command('serve')
    .description("run a cache server that speaks memcached's protocol")
    .option('-l, --listen <host>', 'the address to listen on', hostName, '127.0.0.1')
    .option('-p, --port <port>', 'the TCP port, or 0 for any free one', integerBetween(0, 65_535), 11_211)
    .option('-m, --memory-limit <megabytes>', 'memory for items and their index', integerBetween(2, MEGABYTE), 64)
    .option('-t, --threads <count>', 'threads that serve connections', integerBetween(1, MAX_THREADS), threads)
    .action(serve);
}

async function serve({ listen, port, memoryLimit, threads }: ServeOptions): Promise<void> {
  const { startServer } = await import('../server/server.js');
  const starting = startServer({
    host: listen,
    port,
    memoryBytes: memoryLimit * MEGABYTE,
    threads,
    maxValueBytes: MEGABYTE,
    version: VERSION,
  });
  // Before the port opens, so that whoever has seen it open can count on a clean stop.
  stopOnSignal(async () => (await starting).stop());
  const server = await starting;
  const host = listen.includes(':') ? `[${listen}]` : listen;
  const resources = `${memoryLimit} MB, ${threads} ${threads === 1 ? 'thread' : 'threads'}`;
  console.log(`memlease ${VERSION} is serving memcached://${host}:${server.port} (${resources})`);
}
