import { type Command, InvalidArgumentError, Option } from 'commander';
import { MemleaseError, messageOf } from '../core/errors.js';
import type { TopologyOptions } from '../routing/topology.js';
import { commaList } from './arguments.js';
import { addDashboardOptions, type DashboardOptions, openDashboard } from './dashboard.js';
import { stopOnSignal } from './signals.js';

interface TailOptions extends DashboardOptions {
  database: string;
  cache?: string[];
  gutter?: string[];
  namespace?: string;
  config?: string;
  region?: string;
  name?: string;
  setup?: boolean;
  column?: string[];
  undo?: boolean;
  dryRun?: boolean;
}

export function addTailCommand(program: Command): void {
  const database = new Option('--database <url>', 'postgres://, mysql:// or mariadb://');
  const command = program
    .command('tail')
    .description("follow a database's commit log, and drop the cached results that each commit changes")
    .addOption(database.makeOptionMandatory())
    .option('--cache <urls>', "the application's cache servers, separated by commas", commaList)
    .option('--gutter <urls>', 'its gutter servers', commaList)
    .option('--namespace <name>', 'its namespace, if it sets one')
    .addOption(
      new Option('--config <file>', 'a topology file, in place of those three').conflicts([
        'cache',
        'gutter',
        'namespace',
      ]),
    )
    .option('--region <name>', 'with --config: the region whose caches this database feeds')
    .option('--name <name>', 'tells apart tailers of one database that serve different caches', tailerName)
    .option('--setup', 'prepare the database and exit')
    .option('--column <table.column>', 'with --setup: more columns to invalidate by', commaList)
    .addOption(new Option('--undo', 'with --setup: remove what it added').conflicts('column'))
    .option('--dry-run', 'with --setup: print its SQL and change nothing');
  addDashboardOptions(command).action((options: TailOptions) => (options.setup ? setUp(options) : tail(options)));
}

function tailerName(text: string): string {
  if (/^[a-z0-9_]{1,40}$/.test(text)) return text;
  throw new InvalidArgumentError('It must be up to 40 lower-case letters, digits and underscores.');
}

async function setUp({ database: url, column: columns, undo, dryRun }: TailOptions): Promise<void> {
  const { tailableFor } = await import('../sql/tail/databases.js');
  const warn = (message: string): void => console.error(`memlease: ${message}`);
  const statements = await (await tailableFor(url)).setUp({ url, columns, undo, dryRun, warn }).catch((error) => {
    throw error instanceof MemleaseError
      ? error
      : new MemleaseError('UNREACHABLE', `setup failed: ${messageOf(error)}`);
  });
  if (dryRun) for (const statement of statements) console.log(`${statement};`);
  else console.log(undo ? 'The setup is undone.' : 'The database is ready for memlease tail.');
}

async function topologyOf({
  cache: servers,
  gutter,
  namespace,
  config,
  region,
}: TailOptions): Promise<TopologyOptions> {
  if (config !== undefined) {
    const { readTopologyFile } = await import('../routing/topology-file.js');
    return { ...(await readTopologyFile(config)), ...(region !== undefined && { region }) };
  }
  if (region !== undefined) throw new MemleaseError('INVALID_OPTION', '--region goes with --config');
  if (servers?.length && !servers.some((server) => server.startsWith('memory:'))) return { servers, gutter, namespace };
  throw new MemleaseError('INVALID_OPTION', "give the application's cache servers, with --cache or --config");
}

async function tail(options: TailOptions): Promise<void> {
  const { database: url, name, column, undo, dryRun } = options;
  if (column || undo || dryRun)
    throw new MemleaseError('INVALID_OPTION', '--column, --undo and --dry-run go with --setup');
  const topology = await topologyOf(options);
  const [{ openJsonLog }, { createCache }, { tailableFor }, { Tail }] = await Promise.all([
    import('../core/log.js'),
    import('../client/create-cache.js'),
    import('../sql/tail/databases.js'),
    import('../sql/tail/tail.js'),
  ]);
  const logger = openJsonLog('tail');
  const warn = (message: string): void => logger.warn(message);
  const showDashboard = await openDashboard(options, warn);
  const log = (await tailableFor(url)).commitLog({ url, name, warn });
  const cache = createCache({ ...topology, remoteMarkers: false, onProblem: ({ message }) => warn(message) });
  const follower = new Tail(log, cache, logger);
  if (showDashboard) showDashboard((await import('../sql/tail/source.js')).tailSource(follower, cache, url));
  const running = follower.run().finally(() => cache.close());
  stopOnSignal(async () => {
    follower.stop();
    await running;
  });
  await running;
}
