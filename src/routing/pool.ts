import { placedPart, tenureKey } from '../core/keys.js';
import type { ServerAddress } from '../stores/address.js';
import { MAX_KEY_LENGTH } from '../stores/store.js';
import { type KeyHash, PLACEMENTS } from './key-hashes.js';
import { Ring } from './ring.js';
import { Failover, Mirrored, type Route, Sharded } from './routes.js';
import type { Server } from './server.js';
import { TenureCheck } from './tenure.js';
import type { PoolLayout } from './topology.js';

const keyBytes = new Uint8Array(MAX_KEY_LENGTH);

export interface PoolContext {
  readonly namespace: string;
  /** In [0, 1): which replica this process reads. */
  readonly replicaDraw: number;
  serverAt(address: ServerAddress, udp: boolean): Server;
}

/** A named set of servers, with the policies that its layout asks for. */
export class Pool {
  readonly name: string;
  readonly route: Route;
  readonly keyHash: KeyHash;
  /** Every server that an invalidation can go to. */
  readonly servers: readonly Server[];
  readonly #gutter: ReadonlySet<Server>;
  readonly #gutterTtlMs: number;
  readonly #spreadsKeys: boolean;

  constructor(name: string, layout: PoolLayout, context: PoolContext) {
    const open = (list: readonly ServerAddress[]): Server[] => list.map((at) => context.serverAt(at, layout.udp));
    const lists = [...layout.replicas, layout.gutter, layout.previous].filter((list) => list.length > 0);
    const rings = lists.map((list) => new Sharded(open(list), new Ring(list, layout.placement)));
    const replicas = rings.slice(0, layout.replicas.length);

    let route: Route = replicas[0];
    if (replicas.length > 1) route = new Failover(replicas, Math.floor(context.replicaDraw * replicas.length));
    if (layout.gutter.length > 0) route = new Failover([route, rings[replicas.length]]);
    if (layout.previous.length > 0) route = new Mirrored(route, rings[rings.length - 1]);

    this.name = name;
    this.route = route;
    this.keyHash = PLACEMENTS[layout.placement];
    this.servers = [...new Set(open(lists.flat()))];
    this.#gutter = new Set(open(layout.gutter));
    this.#gutterTtlMs = layout.gutterTtlMs;
    this.#spreadsKeys = lists.some((list) => list.length > 1);

    const tenure = new TenureCheck(tenureKey(context.namespace, name), layout.placement, rings);
    for (const server of this.servers) server.requireAdmission(() => tenure.admit(server));
  }

  hashOf(key: string): number {
    const placed = placedPart(key);
    for (let at = 0; at < placed.length; at++) keyBytes[at] = placed.charCodeAt(at);
    return this.keyHash(keyBytes, 0, placed.length);
  }

  readFrom(key: string, common: boolean): Server | undefined {
    return this.route.readFrom(this.#spreadsKeys ? this.hashOf(key) : 0, common);
  }

  invalidateAt(key: string): Server[] {
    return this.route.invalidateAt(this.#spreadsKeys ? this.hashOf(key) : 0);
  }

  /** How long an entry that asks for `ttlMs` may live on this server. */
  limitTtl(server: Server | undefined, ttlMs: number): number {
    return server && this.#gutter.has(server) ? Math.min(ttlMs, this.#gutterTtlMs) : ttlMs;
  }
}
