import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { makeCertificate } from './certificates.js';
import { eventually, freePort, startServer } from './processes.js';
import { startRedis } from './servers.js';

/** Runs one command on a connection of its own. */
export async function redisCommand({ port }: { port: number }, name: string, ...args: (string | number)[]) {
  const client = new Redis(port, '127.0.0.1', { enableReadyCheck: false, retryStrategy: () => null });
  try {
    return await client.call(name, ...args);
  } finally {
    client.disconnect();
  }
}

export type RedisCluster = Awaited<ReturnType<typeof startRedisCluster>>;

/** Three primaries that split the slots evenly. It takes about two seconds, which a new node waits before it serves. */
export async function startRedisCluster(start = startRedis) {
  const folder = mkdtempSync(join(tmpdir(), 'memlease-cluster-'));
  const startNode = async () => {
    const [port, bus] = [await freePort(), await freePort()];
    const files = ['--dir', folder, '--cluster-config-file', `${port}.conf`, '--dbfilename', `${port}.rdb`];
    const cluster = ['--cluster-enabled', 'yes', '--cluster-port', `${bus}`, '--cluster-node-timeout', '3000'];
    const server = await start({ port, args: [...files, ...cluster, '--repl-diskless-sync-delay', '0'] });
    return { ...server, bus, id: (await redisCommand(server, 'CLUSTER', 'MYID')) as string };
  };
  type Node = Awaited<ReturnType<typeof startNode>>;
  const meet = (node: Node, other: Node) => redisCommand(node, 'CLUSTER', 'MEET', '127.0.0.1', other.port, other.bus);
  const says = (node: Node, command: string[], text: string) =>
    eventually(async () => `${await redisCommand(node, command[0], command[1])}`.includes(text), text);

  const primaries = [await startNode(), await startNode(), await startNode()];
  const nodes = [...primaries];
  const firstSlots = [0, 5461, 10_923, 16_384];
  for (const [index, node] of primaries.entries()) {
    await redisCommand(node, 'CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
    await redisCommand(node, 'CLUSTER', 'ADDSLOTSRANGE', firstSlots[index], firstSlots[index + 1] - 1);
  }
  for (const [index, node] of primaries.entries()) await meet(node, primaries[(index + 1) % 3]);
  for (const node of primaries) await says(node, ['CLUSTER', 'INFO'], 'cluster_state:ok');
  return {
    url: `redis-cluster://127.0.0.1:${primaries[0].port}`,
    primaries,
    /** The primary that a slot started on. */
    primaryOf: (slot: number) => primaries[firstSlots.findLastIndex((first) => first <= slot)],
    async addReplica(primary: Node) {
      const replica = await startNode();
      nodes.push(replica);
      for (const node of primaries) await meet(replica, node);
      await says(replica, ['CLUSTER', 'NODES'], primary.id);
      await redisCommand(replica, 'CLUSTER', 'REPLICATE', primary.id);
      await says(replica, ['INFO', 'replication'], 'master_link_status:up');
      for (const node of primaries) await says(node, ['CLUSTER', 'NODES'], `slave ${primary.id}`);
      return replica;
    },
    async stop() {
      await Promise.all(nodes.map((node) => node.stop()));
      rmSync(folder, { recursive: true });
    },
  };
}

/** A Redis that takes only TLS, under a new self-signed certificate for `localhost`, and asks clients for the same. */
export async function startRedisWithTls() {
  const folder = mkdtempSync(join(tmpdir(), 'memlease-tls-'));
  const { cert, key } = makeCertificate(folder);
  const port = await freePort();
  const listen = ['--bind', '127.0.0.1', '--port', '0', '--tls-port', `${port}`, '--save', '', '--dir', folder];
  const files = ['--tls-cert-file', cert, '--tls-key-file', key, '--tls-ca-cert-file', cert];
  const server = await startServer('redis-server', [...listen, ...files], port, 'rediss');
  return {
    port,
    url: `rediss://localhost:${port}?${new URLSearchParams({ ca: cert, cert, key })}`,
    async stop() {
      await server.stop();
      rmSync(folder, { recursive: true });
    },
  };
}
