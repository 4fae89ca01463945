import { hasCode } from '../core/errors.js';
import { groupBy } from '../core/group.js';
import { keyTokenKey, refreshKey } from '../core/keys.js';
import type { Server } from '../routing/server.js';
import type { Claim } from '../stores/store.js';
import type { Miss } from './miss.js';
import type { Runtime } from './runtime.js';
import type { TokenPlace } from './tokens.js';
import { canWarmUp, warmUp } from './warm-up.js';

/**
 * Asks for a lease on each miss and takes its tokens, in one round trip. Keys that were won are loaded at once,
 * without waiting for those that were lost: two processes that each won half of a batch would wait for each other.
 */
export async function claimAndLoad(runtime: Runtime, misses: Miss[]): Promise<void> {
  const losers = new Set<Miss>();
  const leases = Array.from(
    groupBy(misses, ({ server }) => server),
    ([server, group]) => (server ? acquire(runtime, server, group, losers) : undefined),
  );
  const tokens = Array.from(
    groupBy(misses, ({ definition }) => runtime.tokenTtlMs(definition)),
    ([ttlMs, group]) => takeKnownTokens(runtime, group, ttlMs),
  );
  const failure = (await Promise.allSettled([...leases, ...tokens])).find((result) => result.status === 'rejected');
  if (failure || runtime.closed) {
    await runtime.fills.release(misses);
    runtime.checkOpen();
    throw failure?.reason;
  }
  const won = misses.filter((miss) => !losers.has(miss));
  runtime.loader.start(won.some(canWarmUp) ? await warmUp(runtime, won) : won);
}

function claimOf({ first, previous, refreshes }: Miss): Claim {
  if (!previous) return { key: first.storedKey };
  return refreshes
    ? { key: refreshKey(first.key, previous.nonce) }
    : { key: first.storedKey, replaces: previous.nonce };
}

async function acquire(runtime: Runtime, server: Server, misses: Miss[], losers: Set<Miss>): Promise<void> {
  try {
    const outcomes = await server.call((store) => store.acquire(misses.map(claimOf), runtime.settings.leaseMs));
    misses.forEach((miss, index) => {
      const outcome = outcomes[index];
      if (typeof outcome === 'object') miss.lease = outcome;
      else if (miss.refreshes || (outcome === 'taken' && runtime.waitingRoom.admit(miss.reads))) losers.add(miss);
    });
  } catch (error) {
    if (!hasCode(error, 'UNREACHABLE')) throw error;
    for (const miss of misses) {
      losers.add(miss);
      runtime.reader.retry(miss.reads);
    }
  }
}

/** The tokens that are known before the loader runs, apart from the generation. */
function knownPlaces({ first }: Miss): readonly TokenPlace[] {
  const tags = first.tags ?? [];
  if (!first.detour?.aside) return tags;
  // Invalidations do not know of an older version's key. They reach it through the key token.
  const { pool } = first.definition.space;
  return [...tags, { pool, key: keyTokenKey(first.key), hash: pool.hashOf(first.key) }];
}

async function takeKnownTokens(runtime: Runtime, misses: Miss[], ttlMs: number): Promise<void> {
  const places: TokenPlace[] = [];
  const layouts = misses.map((miss) => {
    const { server, definition } = miss;
    const { pool, generationKey } = definition.space;
    // A value that is not stored needs tokens only if a parent will be.
    const known = server || miss.first.parent ? knownPlaces(miss) : [];
    const start = places.length;
    for (const place of known) places.push(place);
    if (server) places.push({ pool, key: generationKey, hash: 0, server });
    return { miss, known, start };
  });
  if (places.length === 0) return;
  const tokens = await runtime.tokens.take(places, ttlMs);
  for (const { miss, known, start } of layouts) {
    for (let at = 0; at < known.length; at++) miss.dependencies.add(known[at], tokens[start + at]);
    if (miss.server) miss.stamp = tokens[start + known.length];
  }
}
