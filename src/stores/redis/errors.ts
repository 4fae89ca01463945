import type { MemleaseError } from '../../core/errors.js';
import { RespError, type RespReply } from '../../protocol/calls/resp.js';
import { misconfigured, type Peer, unreachable } from '../../transport/socket.js';

const UNAVAILABLE = /^(LOADING|BUSY|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|MISCONF|NOREPLICAS|READONLY|ERR max number)/;

/** The server cannot serve now, but may later. */
export function isUnavailable(reply: RespReply): reply is RespError {
  return reply instanceof RespError && UNAVAILABLE.test(reply.message);
}

export function isRedirect(reply: RespReply): boolean {
  return reply instanceof RespError && (reply.code === 'MOVED' || reply.code === 'ASK');
}

/** The server lacks the command, or denies it to this user. */
export function isForbidden(reply: RespReply): boolean {
  return reply instanceof RespError && /^(NOPERM|ERR unknown command)/.test(reply.message);
}

export function failureFor(peer: Peer, error: RespError): MemleaseError {
  if (error.code === 'NOAUTH') return misconfigured(peer, 'needs a password; put it in the URL, as :password@host');
  const problem = `answered ${JSON.stringify(error.message.slice(0, 200))}`;
  return UNAVAILABLE.test(error.message) ? unreachable(peer, problem) : misconfigured(peer, problem);
}

/** No room, another type of value, or from a router, a key whose server is down. */
const OF_ONE_KEY = ['OOM', 'WRONGTYPE', 'SERVERDOWN'];

/** Throws for any error but those that concern one key alone, as a slot that has moved does too. */
export function checkReplies(peer: Peer, replies: readonly RespReply[]): void {
  for (const reply of replies) {
    if (!(reply instanceof RespError) || OF_ONE_KEY.includes(reply.code)) continue;
    if (!isRedirect(reply)) throw failureFor(peer, reply);
  }
}
