import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { startPostgres } from '../support/databases.js';
import { CLI, freePort } from '../support/processes.js';
import { seededRandom } from '../support/random.js';
import { startRelay } from '../support/relay.js';
import { Member } from './member.js';

// npm run soak -- [minutes] [seed]
// The whole stack under random kills, freezes and cut links. Our own processes are killed only in the first half, so
// that the second can show whether their memory and descriptors stay flat.
const totalMs = Number(process.argv[2] ?? 20) * 60_000;
const random = seededRandom(Number(process.argv[3] ?? 1));
const pick = (items) => items[Math.floor(random() * items.length)];
const ROWS = 100;

const violations: string[] = [];
const countsByProcess = new Map<number, Record<string, number>>();
const members: Member[] = [];
const relays: Awaited<ReturnType<typeof startRelay>>[] = [];

function launch(name: string, ...command: string[]) {
  const member = new Member(name, command, ({ violation, counts }, pid) => {
    if (violation) console.log(violations[violations.push(violation) - 1]);
    else countsByProcess.set(pid, counts);
  });
  members.push(member);
  return member;
}

/** Two of our servers and a gutter, each behind a link that can be cut. */
async function startPool(name: string) {
  const urls = [];
  for (const part of ['server 1', 'server 2', 'gutter']) {
    const port = await freePort();
    launch(`${name} ${part}`, process.execPath, CLI, 'serve', '--port', `${port}`, '--threads', '1');
    relays.push(await startRelay(port));
    urls.push(relays.at(-1)?.url);
  }
  return { servers: urls.slice(0, 2), gutter: urls.slice(2) };
}

const folder = mkdtempSync(join(tmpdir(), 'memlease-soak-'));
const postgres = await startPostgres();
const database = postgres.urlOf();
await postgres.query(`CREATE TABLE items AS SELECT generate_series(0, ${ROWS - 1}) AS id, 0 AS version, 0 AS promised;
  CREATE TABLE notes AS SELECT id, version FROM items;
  ALTER TABLE items ADD PRIMARY KEY (id); ALTER TABLE notes ADD PRIMARY KEY (id)`);
execFileSync(process.execPath, [CLI, 'tail', '--database', database, '--setup']);

const direct = await startPool('direct');
const config = join(folder, 'routed.json');
writeFileSync(config, JSON.stringify(await startPool('routed')));
const routerPort = await freePort();
const routed = { servers: [`memcached://127.0.0.1:${routerPort}`] };
launch('router', process.execPath, CLI, 'route', '--port', `${routerPort}`, '--config', config, '--spool', folder);
launch('tailer', process.execPath, CLI, 'tail', '--database', database, '--cache', routed.servers[0]);
const application = fileURLToPath(new URL('./application.ts', import.meta.url));
const setup = JSON.stringify({ database, direct, routed, rows: ROWS });
const applications = [1, 2].map((n) =>
  launch(`application ${n}`, process.execPath, '--import', 'tsx', application, setup),
);

const FAULTS = {
  kill: () => pick(members).kill(random() * 2000),
  freeze: () => pick(members).freeze(random() * 3000),
  cut: () => pick(relays).cut(),
  async partition() {
    const relay = pick(relays);
    relay.blackhole();
    await sleep(random() * 3000);
    relay.release();
    relay.cut();
  },
  async 'database restart'() {
    // An application that starts needs its database.
    await sleep(5000);
    await postgres.restart();
  },
};
const faultCounts: Record<string, number> = {};

async function injectFaults(kinds: string[], ms: number) {
  for (const end = Date.now() + ms; Date.now() < end; await sleep(random() * 4000)) {
    const kind = random() < 0.03 ? 'database restart' : pick(kinds);
    faultCounts[kind] = (faultCounts[kind] ?? 0) + 1;
    await FAULTS[kind]();
  }
  await sleep(5000);
  return members.map((member) => member.usage());
}

await sleep(5000);
await injectFaults(['kill', 'kill', 'freeze', 'cut', 'partition'], totalMs * 0.5);
const before = await injectFaults(['freeze', 'cut', 'partition'], totalMs * 0.2);
const after = await injectFaults(['freeze', 'cut', 'partition'], totalMs * 0.3);
for (const [at, { name }] of members.entries()) {
  const [{ megabytes, descriptors }, end] = [before[at], after[at]];
  console.log(`${name}: ${megabytes} -> ${end.megabytes} MB, ${descriptors} -> ${end.descriptors} descriptors`);
  if (end.megabytes > megabytes * 1.25 || end.descriptors > descriptors + 12) violations.push(`${name} grew`);
}

const total = (field: string) => [...countsByProcess.values()].reduce((sum, counts) => sum + counts[field], 0);
const totals = { operations: total('operations'), itemHits: total('itemHits'), queryHits: total('queryHits') };
if (totals.itemHits === 0 || totals.queryHits === 0) violations.push('a cache never hit, so nothing was shown');
for (const member of [...applications, ...members]) await member.stop();
await Promise.all([postgres, ...relays].map((each) => each.stop()));
rmSync(folder, { recursive: true });
console.log({ faults: faultCounts, ...totals, violations: violations.length });
process.exitCode = violations.length > 0 ? 1 : 0;
