export { createCache, createSharedMemory } from './client/create-cache.js';
export type { Problem } from './client/problems.js';
export type { CacheOptions } from './client/settings.js';
export type * from './client/types.js';
export { type ErrorCode, MemleaseError } from './core/errors.js';
export type { Duration, Size } from './core/units.js';
export type { Invalidation, Undelivered } from './routing/fleet.js';
export type { PoolOptions, TopologyOptions } from './routing/topology.js';
export type { SharedMemory } from './stores/embedded.js';
