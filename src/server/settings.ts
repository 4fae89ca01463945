import type { EngineMemory } from '../engine/memory.js';

export interface ServerSettings {
  readonly host: string;
  readonly port: number;
  readonly memoryBytes: number;
  readonly threads: number;
  readonly maxValueBytes: number;
  /** The package's version. */
  readonly version: string;
}

/** All that a server's threads share. It travels in `workerData`. */
export interface SharedState {
  readonly settings: ServerSettings;
  readonly memory: EngineMemory;
  readonly counters: SharedArrayBuffer;
  /** One word: how many `flush_all` commands there have been. */
  readonly flushes: SharedArrayBuffer;
}
