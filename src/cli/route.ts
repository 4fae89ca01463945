import { homedir } from 'node:os';
import { join } from 'node:path';
import { type Command, Option } from 'commander';
import { MemleaseError, messageOf } from '../core/errors.js';
import type { RoutedTopology } from '../router/routed-topology.js';
import { commaList, hostName, integerBetween } from './arguments.js';
import { addDashboardOptions, type DashboardOptions, openDashboard } from './dashboard.js';
import { stopOnSignal } from './signals.js';
import { VERSION } from './version.js';

interface RouteOptions extends DashboardOptions {
  listen: string;
  port: number;
  cache?: string[];
  gutter?: string[];
  placement?: string;
  config?: string;
  region?: string;
  cluster?: string;
  spool?: string;
}

export function addRouteCommand(program: Command): void {
  const config = new Option('--config <file>', 'a topology file, read again on SIGHUP');
  const command = program
    .command('route')
    .description('run a proxy in front of memcached or Redis servers, which speaks their protocol')
    .option('-l, --listen <host>', 'the address to listen on', hostName, '127.0.0.1')
    .option('-p, --port <port>', 'the TCP port', integerBetween(1, 65_535), 11_211)
    .option('--cache <urls>', 'the servers, separated by commas', commaList)
    .option('--gutter <urls>', 'spare servers, used in place of one that is down', commaList)
    .option('--placement <preset>', 'whose key placement to match: libmemcached (the default) or twemproxy')
    .addOption(config.conflicts(['cache', 'gutter', 'placement']))
    .option('--region <name>', 'the region of the file that this router runs in')
    .option('--cluster <name>', 'the cluster of the file that this router reads')
    .option('--spool <folder>', 'where undelivered deletes are kept (default: under ~/.local/state/memlease)');
  addDashboardOptions(command).action(route);
}

async function route(options: RouteOptions): Promise<void> {
  const { listen, port } = options;
  const [{ Router }, { openJsonLog }] = await Promise.all([import('../router/router.js'), import('../core/log.js')]);
  const log = openJsonLog('route');
  const topology = await readTopology(options);
  const spoolFolder = options.spool ?? defaultSpool(options);
  const showDashboard = await openDashboard(options, (message) => log.warn(message));
  const monitoring = showDashboard && (await import('../router/source.js'));
  const meter = monitoring && new monitoring.Meter();
  const starting = Router.start({ host: listen, port, topology, spoolFolder, version: VERSION, log, meter });

  // Before the port opens, so that whoever has seen it open can count on both.
  stopOnSignal(async () => (await starting).stop());
  let reloads: Promise<unknown> = starting.catch(() => {});
  process.on('SIGHUP', () => {
    reloads = reloads
      .then(async () => (await starting).reload(await readTopology(options, topology.kind)))
      .then(() => log.info('topology reloaded'))
      .catch((error) => log.error({ cause: messageOf(error) }, 'reload refused; the old topology stays'));
  });

  const router = await starting;
  const host = listen.includes(':') ? `[${listen}]` : listen;
  const url = `${topology.kind}://${host}:${port}`;
  console.log(`memlease ${VERSION} is routing ${url} (spool in ${spoolFolder})`);
  if (meter) showDashboard(monitoring.routerSource(router, meter, url));
}

async function readTopology(options: RouteOptions, kind?: RoutedTopology['kind']): Promise<RoutedTopology> {
  const { config, cache, gutter, placement, region, cluster } = options;
  const where = { ...(region !== undefined && { region }), ...(cluster !== undefined && { cluster }) };
  const { parseRoutedTopology } = await import('../router/routed-topology.js');
  const { parseTopologyFile } = await import('../routing/topology-file.js');
  if (config !== undefined)
    return parseTopologyFile(config, (fields) => parseRoutedTopology({ ...fields, ...where }, kind));
  if (cache === undefined) throw new MemleaseError('INVALID_OPTION', 'route needs --cache URL,URL or --config FILE');
  try {
    return parseRoutedTopology({ servers: cache, gutter, placement, ...where });
  } catch (error) {
    throw new MemleaseError('INVALID_OPTION', `--${messageOf(error).replaceAll(/servers(?=[[:])/g, 'cache')}`);
  }
}

/** The same for each start on one address, so that a restart finds what the last run left. */
function defaultSpool({ listen, port }: RouteOptions): string {
  const state = process.env.XDG_STATE_HOME || join(homedir(), '.local', 'state');
  return join(state, 'memlease', `route-${listen.replaceAll(':', '_')}-${port}`);
}
