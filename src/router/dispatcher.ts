import { MemleaseError } from '../core/errors.js';
import type { Region } from '../core/region.js';
import { EPOCH_KEY } from '../core/token.js';
import { type Fleet, type Invalidation, outcomeOf } from '../routing/fleet.js';
import type { Server } from '../routing/server.js';
import type { Backend } from './backend.js';
import type { Backends } from './backends.js';
import { Placer } from './placer.js';
import type { RoutedTopology } from './routed-topology.js';
import { type Remover, Target } from './target.js';

/** A queue of the longest memcached keys collapses into a flush a little past this. */
const MOST_QUEUED_WITHOUT_FLUSH = 25_000;

export type FlushScope = 'everything' | 'caches';

/** Says where each key goes under one topology. A reload makes a new one. */
export class Dispatcher {
  readonly #fleet: Fleet;
  readonly #byServer: ReadonlyMap<Server, Backend>;
  readonly #backends: Backends;
  readonly #placer: Placer;

  private constructor(fleet: Fleet, byServer: ReadonlyMap<Server, Backend>, backends: Backends, placer: Placer) {
    this.#fleet = fleet;
    this.#byServer = byServer;
    this.#backends = backends;
    this.#placer = placer;
  }

  static async open(topology: RoutedTopology, backends: Backends): Promise<Dispatcher> {
    const { fleet, byServer } = await backends.open(topology);
    return new Dispatcher(fleet, byServer, backends, new Placer(topology, fleet.pools, topology.kind === 'redis'));
  }

  get servers(): Server[] {
    return this.#fleet.servers;
  }

  /**
   * Where a key is read and written, or undefined if no place is up. Every router picks the same replica: a write
   * invalidates the others, so routers that read different ones would keep emptying each other's.
   */
  backendOf(source: Region, start: number, length: number): Backend | undefined {
    const placer = this.#placer;
    placer.place(source, start, start + length);
    const server = placer.pool.route.readFrom(placer.hash, true);
    return server !== undefined && server.health === 'up' ? this.#byServer.get(server) : undefined;
  }

  targetOf(source: Region, start: number, length: number): Target {
    const backend = this.backendOf(source, start, length);
    return new Target(this.#placer.pool, this.#placer.hash, backend, this.#remove);
  }

  /** Empties every server, now or when it returns. A library that drops its entries has not asked for data to go. */
  async flushAll(scope: FlushScope): Promise<Invalidation> {
    const { guard } = this.#backends;
    const kept = this.servers.find(({ address }) => guard.neverFlushed.has(address.label));
    if (kept) throw new MemleaseError('MISCONFIGURED', `${kept.address.label} is in a pool with neverFlush`);
    if (scope === 'everything') for (const { address } of this.servers) guard.noteRequest(address.label);
    return outcomeOf(this.servers.map((server) => server.invalidate([EPOCH_KEY])));
  }

  readonly #remove: Remover = async (server, keys) => {
    const isFull = server.health === 'down' && server.queued >= MOST_QUEUED_WITHOUT_FLUSH;
    if (isFull && this.#backends.guard.neverFlushed.has(server.address.label)) {
      throw new MemleaseError('UNREACHABLE', `${server.address.label} is down, and its spool is full`);
    }
    return server.invalidate(keys);
  };
}
