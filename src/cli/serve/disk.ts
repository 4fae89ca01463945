import { resolve } from 'node:path';
import type { DiskSettings } from '../../engine/disk/memory.js';
import { bytesOf, invalid, MEGABYTE } from '../arguments.js';
import type { ExtendedOptions } from './extended.js';
import type { ServeOptions } from './options.js';

const MIN_MEMORY_BYTES = 8 * MEGABYTE;
const MAX_FILE_BYTES = 2 ** 42;
const MAX_BUFFER_BYTES = 256 * MEGABYTE;
/** At 8 bytes an entry, the default index lets records of 512 B and up fill the file. */
const FILE_BYTES_PER_INDEX_BYTE = 64;

export function diskOf(
  options: ServeOptions,
  extended: ExtendedOptions,
  maxValueBytes: number,
): DiskSettings | undefined {
  const [, extendedPath, extendedSize] = /^(.+):(\w+)$/.exec(extended.ext_path ?? '') ?? [];
  const path = options.diskFile ?? extendedPath;
  const fileBytes = options.diskSize ?? (extendedSize === undefined ? undefined : bytesOf(extendedSize));
  if (path === undefined && fileBytes === undefined && options.diskIndex === undefined) return undefined;
  if (path === undefined || fileBytes === undefined)
    throw invalid('a disk tier needs both --disk-file and --disk-size');
  if (options.disableEvictions) throw invalid('a disk tier holds evicted items, so it cannot go with -M');
  if (options.memoryFile !== undefined && resolve(options.memoryFile) === resolve(path)) {
    throw invalid('--disk-file and --memory-file must be different files');
  }
  const memoryBytes = options.memoryLimit * MEGABYTE;
  if (memoryBytes < MIN_MEMORY_BYTES) throw invalid('a disk tier needs a --memory-limit of 8 or more');
  const isInRange = fileBytes >= memoryBytes && fileBytes <= MAX_FILE_BYTES;
  if (!isInRange) throw invalid('--disk-size must be from the memory limit to 4096gb');
  const catalogBytes = options.diskIndex ?? Math.min(Math.ceil(fileBytes / FILE_BYTES_PER_INDEX_BYTE), memoryBytes / 4);
  if (catalogBytes > memoryBytes / 2) throw invalid('--disk-index can be half of --memory-limit at most');
  const bufferBytes = Math.min(4 * Math.max(maxValueBytes, MEGABYTE), memoryBytes / 4, MAX_BUFFER_BYTES);
  return { path, fileBytes, catalogBytes, bufferBytes };
}
