import type { LookupFunction } from 'node:net';
import { MemleaseError } from '../core/errors.js';
import type { RequestWindow } from '../transport/window.js';
import type { ServerAddress } from './address.js';
import { MemcachedStore } from './memcached/store.js';
import type { Store } from './store.js';

export interface StoreOptions {
  /** How long a server may be silent, connecting included. */
  readonly timeoutMs: number;
  /** Shared by all the stores of one cache. */
  readonly window: RequestWindow;
  /** Read over UDP. Only memcached servers can. */
  readonly udp?: boolean;
  /** Stands in for `dns.lookup`. */
  readonly lookup?: LookupFunction;
}

/** A store for a server on the network. Nothing is connected until its first call. */
export function openStore(address: ServerAddress, { timeoutMs, window, lookup }: StoreOptions): Store {
  const { host, port, label } = address;
  if (address.kind === 'memcached') return new MemcachedStore({ host, port, label, lookup }, { timeoutMs, window });
  throw new MemleaseError('INVALID_OPTION', `${label} is not a memcached server`);
}
