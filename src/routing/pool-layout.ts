import * as v from 'valibot';
import { fieldName, OptionError, parseField } from '../core/options.js';
import { type Duration, parseDuration } from '../core/units.js';
import { parseServerUrl, type ServerAddress } from '../stores/address.js';
import type { Placement } from './key-hashes.js';
import { ringLabel } from './ring.js';

export interface PoolOptions {
  /** Server URLs. Keys are spread over them. */
  servers?: readonly string[];
  /** In place of `servers`: several lists that each hold a copy. A process reads one, and invalidates all. */
  replicas?: readonly (readonly string[])[];
  /** Spare servers, read in place of one that is down. */
  gutter?: readonly string[];
  /** The longest that an entry lives in the gutter. Default: 10s. */
  gutterTtl?: Duration;
  /** During a move between server lists, the other list. It is invalidated and never read. */
  previous?: readonly string[];
  /** Whose key placement to match. Default: libmemcached. */
  placement?: Placement;
  /** Send gets to memcached servers over UDP. */
  udp?: boolean;
  /** For `memlease route`: keys that begin with one of these go to this pool. The longest match wins. */
  prefixes?: readonly string[];
  /** For `memlease route`: never empty these servers, even when they may hold values that were deleted. */
  neverFlush?: boolean;
}

export interface PoolLayout {
  /** One list, for a pool that is not replicated. */
  readonly replicas: readonly (readonly ServerAddress[])[];
  readonly gutter: readonly ServerAddress[];
  readonly gutterTtlMs: number;
  readonly previous: readonly ServerAddress[];
  readonly placement: Placement;
  readonly udp: boolean;
  readonly prefixes: readonly string[];
  readonly neverFlush: boolean;
  /** In a region of several clusters, every copy of this pool. This layout is the one that this process reads. */
  readonly copies?: readonly ClusterCopy[];
}

export interface ClusterCopy {
  readonly cluster: string;
  readonly isOwn: boolean;
  /** The cluster that this one's misses are filled from. */
  readonly warmFrom: string | undefined;
  readonly layout: PoolLayout;
}

const urls = v.array(v.string());
const someUrls = v.pipe(urls, v.minLength(1, 'needs at least one server URL'));
export const duration = v.string("must be a duration with a unit, such as '30s'");

export const poolSchema = v.strictObject({
  servers: v.optional(someUrls),
  replicas: v.optional(v.pipe(v.array(someUrls), v.minLength(1, 'needs at least one list of servers'))),
  gutter: v.optional(urls, []),
  gutterTtl: v.optional(duration, '10s'),
  previous: v.optional(urls, []),
  placement: v.optional(v.picklist(['libmemcached', 'twemproxy']), 'libmemcached'),
  udp: v.optional(v.boolean(), false),
  prefixes: v.optional(v.array(v.pipe(v.string(), v.minLength(1, 'must not be empty'))), []),
  neverFlush: v.optional(v.boolean(), false),
});

export type Path = readonly PropertyKey[];

export function refuse(path: Path, complaint: string): never {
  throw new OptionError(path, `${fieldName(path)} ${complaint}`);
}

export function parsePool(pool: v.InferOutput<typeof poolSchema>, path: Path): PoolLayout {
  if (pool.servers && pool.replicas)
    refuse([...path, 'replicas'], 'cannot stand beside servers; list every copy in it');
  const seen = new Map<string, Path>();
  const replicas = pool.replicas?.map((list, index) => parseList(list, [...path, 'replicas', index], seen)) ?? [
    parseList(
      pool.servers ?? refuse([...path, 'servers'], 'needs at least one server URL'),
      [...path, 'servers'],
      seen,
    ),
  ];
  const gutter = parseList(pool.gutter, [...path, 'gutter'], seen);
  if (pool.udp && replicas.flat().some((address) => address.kind !== 'memcached')) {
    refuse([...path, 'udp'], 'works only with memcached:// servers');
  }
  return {
    replicas,
    gutter,
    gutterTtlMs: parseField([...path, 'gutterTtl'], (field) => parseDuration(pool.gutterTtl, field)),
    previous: parseList(pool.previous, [...path, 'previous'], new Map()),
    placement: pool.placement,
    udp: pool.udp,
    prefixes: pool.prefixes,
    neverFlush: pool.neverFlush,
  };
}

/** `seen` holds the servers that this list must not repeat, with where each stands. */
function parseList(list: readonly string[], listPath: Path, seen: Map<string, Path>): ServerAddress[] {
  const names = new Map<string, Path>();
  return list.map((url, index) => {
    const path = [...listPath, index];
    const address = parseField(path, (field) => parseServerUrl(url, field));
    claim(seen, address.label, path);
    // Two databases of one server would share every point on the ring, and the second would get no keys.
    claim(names, `the name ${JSON.stringify(ringLabel(address))} on the ring (set it with ?name=)`, path);
    return address;
  });
}

export function claim(seen: Map<string, Path>, what: string, path: Path): void {
  const earlier = seen.get(what);
  if (earlier) refuse(path, `repeats ${what} from ${fieldName(earlier)}`);
  seen.set(what, path);
}
