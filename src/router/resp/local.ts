import type { Request } from '../../protocol/resp/request.js';
import type { Front } from '../dialect.js';
import { EPOCH_VALUE, HISTORY_VALUE, OwnKey, RUN_ID } from '../own-keys.js';

export const OK = '+OK\r\n';
/** The oldest that the servers behind can be. */
const REDIS_VERSION = '7.0.0';

export function errorLine(code: string, message: string): string {
  return `-${code} ${message.replace(/[^ -~]/g, ' ')}\r\n`;
}

function bulk(text: string | undefined): string {
  return text === undefined ? '$-1\r\n' : `$${text.length}\r\n${text}\r\n`;
}

export function wrongArity(name: string): string {
  return errorLine('ERR', `wrong number of arguments for '${name.toLowerCase()}' command`);
}

export function ownValue(own: OwnKey): string {
  return bulk(own === OwnKey.Epoch ? EPOCH_VALUE : own === OwnKey.History ? HISTORY_VALUE : undefined);
}

/** Answers what the library asks about the keys that the router keeps for it, and refuses the rest. */
export function answerForOwnKey(name: string, request: Request, own: OwnKey): string {
  if (name === 'SET') return request.is(4, 'GET') ? ownValue(own) : OK;
  return name === 'PEXPIRE' ? ':0\r\n' : errorLine('ERR', 'this key is reserved');
}

/** The reply to a command that goes to no server. */
export function answerLocally(name: string, request: Request, front: Front): string {
  switch (name) {
    case 'PING':
      return request.count === 1 ? '+PONG\r\n' : bulk(request.text(1));
    case 'ECHO':
      return request.count === 2 ? bulk(request.text(1)) : wrongArity(name);
    case 'SELECT':
      return request.is(1, '0')
        ? OK
        : errorLine('ERR', "a router has one database; put the number in the servers' URLs");
    case 'HELLO':
      return hello(request);
    case 'INFO':
      return bulk(information(front));
    case 'EXEC':
    case 'DISCARD':
      return errorLine('ERR', `${name} without MULTI`);
    default:
      if (name === 'CLIENT' && (request.is(1, 'SETNAME') || request.is(1, 'SETINFO'))) return OK;
      return errorLine('ERR', `unknown command '${name.slice(0, 64)}', or one that a router cannot send to one server`);
  }
}

function hello(request: Request): string {
  if (request.count > 1 && !request.is(1, '2')) return errorLine('NOPROTO', 'this router speaks RESP2');
  const fields = ['server', 'redis', 'version', REDIS_VERSION, 'mode', 'standalone', 'role', 'master', 'proto'];
  return `*${fields.length + 1}\r\n${fields.map(bulk).join('')}:2\r\n`;
}

function information(front: Front): string {
  const server = { redis_version: REDIS_VERSION, redis_mode: 'standalone', run_id: RUN_ID, role: 'master', loading: 0 };
  const section = (title: string, fields: [string, unknown][]): string =>
    `# ${title}\r\n${fields.map(([name, value]) => `${name}:${value}\r\n`).join('')}`;
  return `${section('Server', Object.entries(server))}\r\n${section('Router', front.statistics())}`;
}
