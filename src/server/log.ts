import { writeSync } from 'node:fs';

const STANDARD_ERROR = 2;

/** The number of `-v` flags from which a line is written. */
export const enum Level {
  Always,
  Problem,
  Connection,
}

export type Log = (level: Level, message: string) => void;

/** Writes past `console`, whose lines a worker has to send through the main thread. */
export function openLog(verbosity: number): Log {
  return (level, message) => {
    if (level > verbosity) return;
    try {
      writeSync(STANDARD_ERROR, `memlease: ${message}\n`);
    } catch {
      // A full or closed log must not stop the cache.
    }
  };
}
