import * as v from 'valibot';
import { encodeName } from '../core/keys.js';
import { checkOptions, parseField } from '../core/options.js';
import { type Duration, parseDuration } from '../core/units.js';
import type { ServerAddress } from '../stores/address.js';
import { duration, type PoolLayout, refuse } from './pool-layout.js';
import { byName, parseRegion, type RegionOptions, refuseServersBeside, regionSchema } from './region-layout.js';

export type { PoolLayout, PoolOptions } from './pool-layout.js';
export { DEFAULT_POOL } from './region-layout.js';

export interface NamedRegionOptions extends RegionOptions {
  /** This region has the primary database. Exactly one does. */
  primary?: boolean;
  /** While this region's servers are lost, the region whose pools it uses. */
  cacheOf?: string;
}

/** The top level describes the only region, unless there are `regions`. */
export interface TopologyOptions extends RegionOptions {
  regions?: Readonly<Record<string, NamedRegionOptions>>;
  /** Where this process runs. */
  region?: string;
  cluster?: string;
  /** In a replica region, mark what is invalidated, so that loaders know to read the primary. Default: true. */
  remoteMarkers?: boolean;
  /** Keeps applications that share servers apart. Default: ml. */
  namespace?: string;
  /** How long a server may stay silent before it counts as down. Default: 500ms. */
  timeout?: Duration;
}

export interface Topology {
  readonly namespace: string;
  readonly timeoutMs: number;
  /** The pools that this process uses, which are all in one region. */
  readonly pools: ReadonlyMap<string, PoolLayout>;
  /** This process has a database replica, and pools that follow the same replica. */
  readonly loadsFromReplica: boolean;
  /** Some process fills these pools from a replica, so this one must mark what it invalidates. */
  readonly writesMarkers: boolean;
  /** This region's own servers, while it uses another's. They hear no invalidations. */
  readonly idleServers: readonly ServerAddress[];
}

const namedRegionSchema = v.strictObject({
  ...regionSchema.entries,
  primary: v.optional(v.boolean(), false),
  cacheOf: v.optional(v.string()),
});

export const topologySchema = v.strictObject({
  ...regionSchema.entries,
  regions: v.optional(byName(namedRegionSchema)),
  region: v.optional(v.string()),
  cluster: v.optional(v.string()),
  remoteMarkers: v.optional(v.boolean(), true),
  namespace: v.optional(v.string(), 'ml'),
  timeout: v.optional(duration, '500ms'),
});

type Options = v.InferOutput<typeof topologySchema>;
type Regions = NonNullable<Options['regions']>;
type Placement = Pick<Topology, 'pools' | 'loadsFromReplica' | 'writesMarkers' | 'idleServers'>;

/** The topology as the process in `region` and `cluster` sees it. */
export function parseTopology(input: unknown): Topology {
  const options = checkOptions(topologySchema, input);
  return {
    ...(options.regions ? inRegion(options, options.regions) : withoutRegions(options)),
    namespace: parseField(['namespace'], (field) => encodeName(options.namespace, field)),
    timeoutMs: parseField(['timeout'], (field) => parseDuration(options.timeout, field)),
  };
}

/** One file serves every region, so it need not name one. Checking it takes the first. */
export function withAnyRegion(options: TopologyOptions): TopologyOptions {
  return options.regions ? { region: Object.keys(options.regions)[0], ...options } : options;
}

/** The servers that may be read in these pools, in any cluster, by their labels. */
export function serversOf(pools: ReadonlyMap<string, PoolLayout>): Map<string, ServerAddress> {
  const layouts = [...pools.values()].flatMap((pool) => pool.copies?.map(({ layout }) => layout) ?? pool);
  const addresses = layouts.flatMap(({ replicas, gutter }) => [...replicas.flat(), ...gutter]);
  return new Map(addresses.map((address) => [address.label, address]));
}

function checkChoice(field: string, choice: string | undefined, choices: object | undefined): void {
  if (choice !== undefined && Object.hasOwn(choices ?? {}, choice)) return;
  refuse([field], choices ? `must be one of ${Object.keys(choices).join(', ')}` : `is set, but there are no ${field}s`);
}

function withoutRegions(options: Options): Placement {
  if (options.region !== undefined) checkChoice('region', options.region, undefined);
  if (options.cluster !== undefined) checkChoice('cluster', options.cluster, options.clusters);
  return {
    pools: parseRegion(options, [], options.cluster),
    loadsFromReplica: false,
    writesMarkers: false,
    idleServers: [],
  };
}

function inRegion(options: Options, regions: Regions): Placement {
  refuseServersBeside('regions', options, []);
  if (options.clusters) refuse(['clusters'], 'cannot stand beside regions; move it into each of them');
  if (Object.keys(options.pools).length > 0)
    refuse(['pools'], 'cannot stand beside regions; move it into each of them');
  if (Object.values(regions).filter(({ primary }) => primary).length !== 1) {
    refuse(['regions'], 'needs exactly one region with primary: true');
  }
  const poolsByRegion = new Map<string, Map<string, PoolLayout>>();
  for (const [name, region] of Object.entries(regions)) {
    const { cacheOf } = region;
    if (cacheOf !== undefined && (!Object.hasOwn(regions, cacheOf) || regions[cacheOf].cacheOf !== undefined)) {
      refuse(['regions', name, 'cacheOf'], 'must name another region, one that uses its own pools');
    }
    poolsByRegion.set(name, parseRegion(region, ['regions', name], options.cluster));
  }
  checkChoice('region', options.region, regions);
  const own = regions[options.region as string];
  if (options.cluster !== undefined) checkChoice('cluster', options.cluster, own.clusters);
  const host = own.cacheOf ?? (options.region as string);
  const poolsOf = (region: string): Map<string, PoolLayout> => poolsByRegion.get(region) as Map<string, PoolLayout>;
  const inUse = serversOf(poolsOf(host));
  return {
    pools: poolsOf(host),
    idleServers: [...serversOf(poolsOf(options.region as string)).values()].filter(({ label }) => !inUse.has(label)),
    // Borrowed pools are invalidated as their own region's database changes. This region's replica may be behind that.
    loadsFromReplica: !own.primary && own.cacheOf === undefined,
    writesMarkers: options.remoteMarkers && !regions[host].primary,
  };
}
