import * as v from 'valibot';
import {
  type ClusterCopy,
  claim,
  type Path,
  type PoolLayout,
  type PoolOptions,
  parsePool,
  poolSchema,
  refuse,
} from './pool-layout.js';

/** Its own fields describe the default pool. */
export interface ClusterOptions extends PoolOptions {
  pools?: Readonly<Record<string, PoolOptions>>;
  /** While this cluster is cold, the cluster whose entries its misses are filled from. */
  warmFrom?: string;
}

/** Its own fields describe the default pool, unless it has clusters. */
export interface RegionOptions extends PoolOptions {
  /** Named pools. Beside `clusters` these are regional: all clusters share one copy. */
  pools?: Readonly<Record<string, PoolOptions>>;
  /** Copies of the cache. A process reads its own cluster's, and invalidates all. */
  clusters?: Readonly<Record<string, ClusterOptions>>;
}

export const DEFAULT_POOL = 'default';

const nameSchema = v.pipe(v.string(), v.regex(/^[\w.-]{1,60}$/, 'must be up to 60 letters, digits, or _ . -'));

const DROPPED_NAMES = ['__proto__', 'constructor', 'prototype'];

/** `v.record` would take a list or a Map for an object, and drop some names without a word. */
export function byName<Schema extends v.GenericSchema>(
  schema: Schema,
): v.GenericSchema<unknown, Record<string, v.InferOutput<Schema>>> {
  const keepsAll = (input: unknown): boolean => !Object.keys(input ?? {}).some((name) => DROPPED_NAMES.includes(name));
  return v.pipe(
    v.unknown(),
    v.check((input) => !Array.isArray(input) && !(input instanceof Map), 'must give each a name, in a plain object'),
    v.check(keepsAll, `cannot use the names ${DROPPED_NAMES.join(', ')}`),
    v.record(nameSchema, schema),
  );
}

const poolsSchema = v.optional(byName(poolSchema), {});
const clusterSchema = v.strictObject({ ...poolSchema.entries, pools: poolsSchema, warmFrom: v.optional(v.string()) });

export const regionSchema = v.strictObject({
  ...poolSchema.entries,
  pools: poolsSchema,
  clusters: v.optional(byName(clusterSchema)),
});

type Region = v.InferOutput<typeof regionSchema>;
type Cluster = v.InferOutput<typeof clusterSchema>;
/** Each pool by its name, with where it is written. */
type Pools = Map<string, { layout: PoolLayout; path: Path }>;

/** The pools of a region as a process in `ownCluster` sees them. Without one, it reads the first cluster. */
export function parseRegion(region: Region, path: Path, ownCluster: string | undefined): Map<string, PoolLayout> {
  const pools = region.clusters ? parseClusters(region, region.clusters, path, ownCluster) : defaultPool(region, path);
  addNamedPools(pools, region, path);
  const seen = new Map<string, Path>();
  for (const { layout, path } of pools.values()) {
    for (const [at, prefix] of layout.prefixes.entries())
      claim(seen, JSON.stringify(prefix), [...path, 'prefixes', at]);
  }
  return new Map(Array.from(pools, ([name, { layout }]) => [name, layout]));
}

/** Refuses servers beside a field that takes their place. */
export function refuseServersBeside(field: string, pool: v.InferOutput<typeof poolSchema>, path: Path): void {
  const unused = v.parse(poolSchema, {}) as Record<string, unknown>;
  for (const name of Object.keys(poolSchema.entries) as (keyof typeof pool)[]) {
    if (JSON.stringify(pool[name]) === JSON.stringify(unused[name])) continue;
    refuse([...path, name], `cannot stand beside ${field}; move it into each of them`);
  }
}

function defaultPool(holder: Region | Cluster, path: Path): Pools {
  return new Map([[DEFAULT_POOL, { layout: parsePool(holder, path), path }]]);
}

function addNamedPools(pools: Pools, holder: Region | Cluster, holderPath: Path): Pools {
  for (const [name, pool] of Object.entries(holder.pools)) {
    const path = [...holderPath, 'pools', name];
    if (name === DEFAULT_POOL) refuse(path, 'is the top level itself; give this pool another name');
    if (pools.has(name)) refuse(path, 'is also a pool of the clusters; give it another name');
    pools.set(name, { layout: parsePool(pool, path), path });
  }
  return pools;
}

function parseClusters(region: Region, clusters: Record<string, Cluster>, regionPath: Path, own?: string): Pools {
  refuseServersBeside('clusters', region, regionPath);
  const members = Object.entries(clusters).map(([name, cluster]) => {
    const path = [...regionPath, 'clusters', name];
    const { warmFrom } = cluster;
    if (warmFrom !== undefined && (!Object.hasOwn(clusters, warmFrom) || clusters[warmFrom].warmFrom !== undefined)) {
      refuse([...path, 'warmFrom'], 'must name another cluster of this region, one that is not itself warming up');
    }
    return { name, path, warmFrom, pools: addNamedPools(defaultPool(cluster, path), cluster, path) };
  });
  if (members.length === 0) refuse([...regionPath, 'clusters'], 'needs at least one cluster');
  checkAlike(members);
  const reading = members.find(({ name }) => name === own) ?? members[0];
  return new Map(
    Array.from(reading.pools, ([poolName, { layout, path }]) => {
      const copies = members.map(
        ({ name, warmFrom, pools }): ClusterCopy => ({
          cluster: name,
          isOwn: name === reading.name,
          warmFrom,
          layout: pools.get(poolName)?.layout as PoolLayout,
        }),
      );
      return [poolName, { layout: { ...layout, copies }, path }];
    }),
  );
}

/** Clusters are copies of each other, so a key must hash the same in all, and no server may serve two. */
function checkAlike(members: { path: Path; pools: Pools }[]): void {
  const outline = (pools: Pools): string =>
    Array.from(pools, ([name, { layout }]) => `${name} (${layout.placement})`)
      .sort()
      .join(', ');
  const seen = new Map<string, Path>();
  for (const { path, pools } of members) {
    const expected = outline(members[0].pools);
    if (outline(pools) !== expected) refuse(path, `must have the same pools and placements as the first: ${expected}`);
    const addresses = [...pools.values()].flatMap(({ layout }) => [...layout.replicas.flat(), ...layout.gutter]);
    for (const label of new Set(addresses.map(({ label }) => label))) claim(seen, label, path);
  }
}
