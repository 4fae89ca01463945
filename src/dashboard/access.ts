import type { IncomingMessage } from 'node:http';
import { isIP } from 'node:net';

export interface AccessRules {
  /** Names that the port may be asked by, besides addresses and localhost. */
  readonly hostNames: readonly string[];
  /** Undefined if no login is needed. */
  readonly accepts: ((user: Buffer, password: Buffer) => boolean) | undefined;
}

export interface Refusal {
  readonly status: number;
  readonly body: string;
  readonly headers?: Record<string, string>;
}

export function refusalOf({ method, headers }: IncomingMessage, rules: AccessRules): Refusal | undefined {
  if (!isKnownHost(headers.host, rules.hostNames)) {
    return { status: 403, body: 'This host name is not allowed. Add it with --http-host.\n' };
  }
  if (method !== 'GET' && method !== 'HEAD') {
    return { status: 405, body: 'This port is read-only.\n', headers: { Allow: 'GET, HEAD' } };
  }
  if (rules.accepts === undefined || hasLogin(headers.authorization, rules.accepts)) return undefined;
  const challenge = { 'WWW-Authenticate': 'Basic realm="memlease", charset="UTF-8"' };
  return { status: 401, body: 'A password is needed.\n', headers: challenge };
}

/**
 * A web page can point its own name at this machine, and then read the port as its own. It cannot do that with an
 * address. Browsers always send the header, and the health checks of some balancers do not.
 */
function isKnownHost(header: string | undefined, names: readonly string[]): boolean {
  if (header === undefined) return true;
  const [, bracketed, bare = ''] = /^(?:\[([^\]]+)\]|([^:]+?)\.?)(?::\d+)?$/.exec(header.toLowerCase()) ?? [];
  return isIP(bracketed ?? bare) !== 0 || bare === 'localhost' || names.some((name) => name.toLowerCase() === bare);
}

function hasLogin(header: string | undefined, accepts: (user: Buffer, password: Buffer) => boolean): boolean {
  const login = Buffer.from(/^basic +(\S+)$/i.exec(header ?? '')?.[1] ?? '', 'base64');
  const colon = login.indexOf(':');
  return colon >= 0 && accepts(login.subarray(0, colon), login.subarray(colon + 1));
}
