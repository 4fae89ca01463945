import type { Peer } from '../../transport/inbound/session.js';
import type { CacheCommands } from './commands.js';
import { STATS_GROUPS, type StatsSource, versionOf } from './stats.js';

export interface AdminContext extends StatsSource {
  readonly commands: CacheCommands;
}

/** Returns the reply without its last line end, or undefined for none. */
type AdminCommand = (args: readonly string[], context: AdminContext, peer: Peer) => string | undefined;

const UNKNOWN = 'ERROR';
const INTEGER = /^[+-]?\d{1,18}$/;

/** For the commands that take `noreply` and up to one number. */
function withNumber(run: (argument: string | undefined, context: AdminContext) => string): AdminCommand {
  return (args, context) => {
    if (args.length > 2) return UNKNOWN;
    const isQuiet = args.at(-1) === 'noreply';
    const reply = run(isQuiet && args.length === 1 ? undefined : args[0], context);
    return isQuiet ? undefined : reply;
  };
}

const stats: AdminCommand = ([group = ''], context) => {
  if (group === 'reset') {
    context.counters.reset();
    return 'RESET';
  }
  const figures = STATS_GROUPS.get(group)?.(context);
  if (figures === undefined) return UNKNOWN;
  return [...Object.entries(figures).map(([name, value]) => `STAT ${name} ${value}`), 'END'].join('\r\n');
};

const flushAll = withNumber((delay = '0', { commands }) => {
  if (!INTEGER.test(delay)) return 'CLIENT_ERROR invalid exptime argument';
  commands.flush(Number(delay));
  return 'OK';
});

/** Accepted for the clients that send it. Requests are never logged. */
const verbosity = withNumber((level) => {
  if (level === undefined) return UNKNOWN;
  return INTEGER.test(level) ? 'OK' : 'CLIENT_ERROR bad command line format';
});

const watch: AdminCommand = (args, { commands }, peer) => {
  if (args.length !== 1 || args[0] !== 'invalidations') return UNKNOWN;
  commands.invalidations.watch(peer);
  return 'OK';
};

const quit: AdminCommand = (_args, _context, peer) => {
  peer.end();
  return undefined;
};

const COMMANDS = new Map<string, AdminCommand>([
  ['stats', stats],
  ['flush_all', flushAll],
  ['verbosity', verbosity],
  ['watch', watch],
  ['quit', quit],
  ['version', (_args, { settings }) => `VERSION ${versionOf(settings)}`],
  ['shutdown', () => 'ERROR: shutdown not enabled'],
]);

/** Runs a text command that has no key. */
export function runAdmin([name, ...args]: readonly string[], context: AdminContext, peer: Peer): string | undefined {
  // A web page can make a browser post commands to a local port, in the body that follows this line.
  const isHttp = args.at(-1)?.startsWith('HTTP/');
  const command = COMMANDS.get(name) ?? (isHttp ? quit : undefined);
  return command === undefined ? UNKNOWN : command(args, context, peer);
}
