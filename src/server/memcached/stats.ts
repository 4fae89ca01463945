import type { Engine } from '../../engine/engine.js';
import { Keys } from '../../engine/key.js';
import { CHUNKS_PER_PAGE } from '../../engine/size-classes.js';
import { classUsageOf, statisticsOf } from '../../engine/statistics.js';
import { PROTOCOL_VERSION } from '../../protocol/memcached/replies.js';
import { Counter, type Counters } from '../counters.js';
import type { ServerSettings } from '../settings.js';

export type Stats = Record<string, string | number>;

export interface StatsSource {
  readonly settings: ServerSettings;
  readonly engine: Engine;
  readonly counters: Counters;
}

export function versionOf(settings: ServerSettings): string {
  return `${PROTOCOL_VERSION} memlease-${settings.version}`;
}

function generalStats({ settings, engine, counters }: StatsSource): Stats {
  const total = (counter: Counter): number => counters.total(counter);
  const memory = statisticsOf(engine, Keys.CacheSpace);
  const cpu = process.cpuUsage();
  return {
    pid: process.pid,
    uptime: Math.floor(engine.now / 1000),
    time: Math.floor(Date.now() / 1000),
    version: PROTOCOL_VERSION,
    memlease_version: settings.version,
    pointer_size: 64,
    rusage_user: (cpu.user / 1e6).toFixed(6),
    rusage_system: (cpu.system / 1e6).toFixed(6),
    curr_connections: total(Counter.OpenConnections),
    total_connections: total(Counter.Connections),
    dropped_connections: total(Counter.DroppedConnections),
    cmd_get: total(Counter.GetHits) + total(Counter.GetMisses),
    cmd_set: total(Counter.Sets),
    cmd_flush: total(Counter.Flushes),
    cmd_touch: total(Counter.TouchHits) + total(Counter.TouchMisses),
    cmd_meta: total(Counter.MetaDebugs),
    get_hits: total(Counter.GetHits),
    get_misses: total(Counter.GetMisses),
    delete_misses: total(Counter.DeleteMisses),
    delete_hits: total(Counter.DeleteHits),
    incr_misses: total(Counter.IncrementMisses),
    incr_hits: total(Counter.IncrementHits),
    decr_misses: total(Counter.DecrementMisses),
    decr_hits: total(Counter.DecrementHits),
    cas_misses: total(Counter.CasMisses),
    cas_hits: total(Counter.CasHits),
    cas_badval: total(Counter.CasMismatches),
    touch_hits: total(Counter.TouchHits),
    touch_misses: total(Counter.TouchMisses),
    store_too_large: total(Counter.StoresTooLarge),
    store_no_memory: total(Counter.StoresWithoutMemory),
    bytes_read: total(Counter.BytesRead),
    bytes_written: total(Counter.BytesWritten),
    limit_maxbytes: settings.memoryBytes,
    threads: settings.threads,
    bytes: memory.itemBytes,
    page_bytes: memory.pageBytes,
    curr_items: memory.items,
    total_items: memory.stored,
    reclaimed: memory.expired,
    expired_unfetched: memory.expiredUnread,
    evictions: memory.evicted,
    evicted_unfetched: memory.evictedUnread,
    slabs_moved: memory.pagesCompacted,
  };
}

function settingsStats({ settings }: StatsSource): Stats {
  return {
    maxbytes: settings.memoryBytes,
    tcpport: settings.port,
    inter: settings.host,
    evictions: 'on',
    num_threads: settings.threads,
    cas_enabled: 'yes',
    item_size_max: settings.maxValueBytes,
    flush_enabled: 'yes',
  };
}

function slabStats({ engine }: StatsSource): Stats {
  const stats: Stats = {};
  let activeClasses = 0;
  for (const [sizeClass, { chunkBytes, pages, freeChunks }] of classUsageOf(engine.shards).entries()) {
    if (pages === 0) continue;
    activeClasses++;
    const chunks = pages * CHUNKS_PER_PAGE[sizeClass];
    const ofClass = {
      chunk_size: chunkBytes,
      chunks_per_page: CHUNKS_PER_PAGE[sizeClass],
      total_pages: pages,
      total_chunks: chunks,
      used_chunks: chunks - freeChunks,
      free_chunks: freeChunks,
    };
    for (const [name, value] of Object.entries(ofClass)) stats[`${sizeClass + 1}:${name}`] = value;
  }
  return { ...stats, active_slabs: activeClasses, total_malloced: statisticsOf(engine, Keys.CacheSpace).pageBytes };
}

function threadStats({ counters }: StatsSource): Stats {
  const counts = counters.byThread(Counter.OpenConnections);
  return Object.fromEntries(counts.map((count, thread) => [`${thread}:curr_connections`, count]));
}

/** By the word after `stats`. */
export const STATS_GROUPS: ReadonlyMap<string, (source: StatsSource) => Stats> = new Map([
  ['', generalStats],
  ['settings', settingsStats],
  ['slabs', slabStats],
  ['threads', threadStats],
]);
