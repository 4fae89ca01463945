import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { startMariadb, startMariadbReplica } from '../../test/support/databases.js';
import { CLI, eventually } from '../../test/support/processes.js';
import { startMemlease } from '../../test/support/servers.js';

export type Region = 'east' | 'west';

export interface Deployment {
  readonly topologyFile: string;
  /** Each region's own database. East has the primary. */
  readonly databases: Record<Region, string>;
  stop(): Promise<void>;
}

const SCHEMA = `CREATE DATABASE blog;
  CREATE TABLE blog.posts (id INT PRIMARY KEY, title VARCHAR(100));
  INSERT INTO blog.posts VALUES (1, 'First draft'), (2, 'First draft')`;

const topologyOf = ([a, b, c]: string[]): string => `
regions:
  east:
    primary: true
    servers: [${a}]
  west:
    clusters:
      one: { servers: [${b}] }
      two: { servers: [${c}] }
`;

/** Two regions on this machine: a MariaDB primary and a delayed replica, three cache servers, and a tailer for each. */
export async function startRegions(lagSeconds: number): Promise<Deployment> {
  const folder = mkdtempSync(join(tmpdir(), 'memlease-regions-'));
  const [primary, ...servers] = await Promise.all([startMariadb(), startMemlease(), startMemlease(), startMemlease()]);
  await primary.query(SCHEMA);
  await promisify(execFile)(process.execPath, [CLI, 'tail', '--database', primary.urlOf('blog'), '--setup']);

  const replica = await startMariadbReplica(primary);
  const [{ position }] = await primary.query('SELECT @@gtid_binlog_pos AS position');
  const hasCaughtUp = async (): Promise<boolean> =>
    (await replica.query(`SELECT MASTER_GTID_WAIT('${position}', 1) AS waited`))[0].waited === 0;
  await eventually(hasCaughtUp, 'the replica');
  await replica.query(`STOP SLAVE; CHANGE MASTER TO MASTER_DELAY = ${lagSeconds}; START SLAVE`);

  const topologyFile = join(folder, 'topology.yaml');
  writeFileSync(topologyFile, topologyOf(servers.map(({ url }) => url)));
  const databases = { east: primary.urlOf('blog'), west: replica.urlOf('blog') };
  const tailers = Object.entries(databases).map(([region, url]) => {
    const args = ['tail', '--database', url, '--config', topologyFile, '--region', region];
    const tailer = spawn(process.execPath, [CLI, ...args], { stdio: ['ignore', 'ignore', 'inherit'] });
    process.once('exit', () => tailer.kill('SIGKILL'));
    return { tailer, exited: once(tailer, 'exit') };
  });

  return {
    topologyFile,
    databases,
    async stop() {
      for (const { tailer } of tailers) tailer.kill('SIGKILL');
      await Promise.all([
        ...tailers.map(({ exited }) => exited),
        ...[replica, primary, ...servers].map((each) => each.stop()),
      ]);
      rmSync(folder, { recursive: true });
    },
  };
}
