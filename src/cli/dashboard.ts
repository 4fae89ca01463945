import type { Command } from 'commander';
import { MemleaseError } from '../core/errors.js';
import type { Source } from '../dashboard/source.js';
import type { Account } from '../server/accounts.js';
import { commaList, hostName, integerBetween, LOOPBACK_ADDRESS } from './arguments.js';
import { VERSION } from './version.js';

export interface DashboardOptions {
  httpPort?: number;
  httpListen: string;
  httpHost?: string[];
}

export function addDashboardOptions(command: Command): Command {
  return command
    .optionsGroup('Monitoring:')
    .option('--http-port <port>', 'serve the dashboard, /metrics and /healthz on this port', integerBetween(0, 65_535))
    .option('--http-listen <host>', 'the address of that port', hostName, '127.0.0.1')
    .option('--http-host <names>', 'host names that it answers to, besides localhost', commaList);
}

/** Opens the HTTP port, if one is asked for. Returns what to call once the command has something to show. */
export async function openDashboard(
  { httpPort: port, httpListen: host, httpHost = [] }: DashboardOptions,
  warn: (message: string) => void,
  serverAccounts: readonly Account[] = [],
): Promise<((source: Source) => void) | undefined> {
  if (port === undefined) return undefined;
  const { Dashboard } = await import('../dashboard/http.js');
  const accepts = await loginCheck(serverAccounts);
  const dashboard = await Dashboard.open({ host, port, hostNames: [host, ...httpHost], accepts, version: VERSION });
  const { address, port: boundPort } = dashboard.address;
  const url = `http://${address.includes(':') ? `[${address}]` : address}:${boundPort}/`;
  if (accepts === undefined && !LOOPBACK_ADDRESS.test(address)) {
    warn(`${url} has no password, and shows its figures to whoever can reach it; set MEMLEASE_HTTP_PASSWORD`);
  }
  return (source) => {
    dashboard.show(source);
    console.log(`The dashboard is at ${url}`);
  };
}

async function loginCheck(
  serverAccounts: readonly Account[],
): Promise<((user: Buffer, password: Buffer) => boolean) | undefined> {
  const { Accounts, accountOf, DEFAULT_USER } = await import('../server/accounts.js');
  const own = process.env.MEMLEASE_HTTP_PASSWORD;
  if (own === '') {
    throw new MemleaseError('INVALID_OPTION', 'MEMLEASE_HTTP_PASSWORD is empty; give it a password, or unset it');
  }
  const accounts = new Accounts([...serverAccounts, ...(own === undefined ? [] : [accountOf(DEFAULT_USER, own)])]);
  if (!accounts.areRequired) return undefined;
  return (user, password) => accounts.accepts(user.length > 0 ? user : DEFAULT_USER, password);
}
