import { closeSync, fstatSync, fsyncSync, openSync, readSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { crc32 } from 'node:zlib';

/** A stored file begins with a line such as `memlease restart 1`, padded to `HEADER_BYTES`. */
export interface FileFormat {
  readonly kind: string;
  readonly version: number;
}

export const HEADER_BYTES = 32;

const enum Block {
  Length = 0,
  /** The length has a checksum of its own, so that a damaged block can be stepped over. */
  LengthChecksum = 4,
  Checksum = 8,
  HeaderBytes = 12,
}

export function headerOf({ kind, version }: FileFormat): Buffer {
  return Buffer.from(`${`memlease ${kind} ${version}`.padEnd(HEADER_BYTES - 1)}\n`);
}

/** Makes a file that only this user can read, and returns its descriptor. The path must be free. */
export function createStoredFile(path: string, format: FileFormat): number {
  const descriptor = openSync(path, 'wx+', 0o600);
  writeFileSync(descriptor, headerOf(format));
  return descriptor;
}

/**
 * The descriptor of the file at `path`, or undefined if there is none. A file of another format may be somebody's
 * data behind a mistyped path, so it is neither read nor overwritten: it is renamed, and `warn` is told.
 */
export function openStoredFile(path: string, format: FileFormat, warn: (message: string) => void): number | undefined {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (stats === undefined) return undefined;
  if (!stats.isFile()) throw new Error('it is not a regular file');
  const descriptor = openSync(path, 'r+');
  if (readAt(descriptor, 0, HEADER_BYTES).equals(headerOf(format))) return descriptor;
  closeSync(descriptor);
  const aside = `${path}.unreadable-${Date.now()}`;
  renameSync(path, aside);
  warn(`${path} is not a ${format.kind} file of format ${format.version}, so it was moved to ${aside}`);
  return undefined;
}

/** Makes the creation, renaming or removal of a file outlast a power cut. Windows cannot sync a folder. */
export function syncFolderOf(path: string): void {
  if (process.platform === 'win32') return;
  const folder = openSync(dirname(path), 'r');
  try {
    fsyncSync(folder);
  } finally {
    closeSync(folder);
  }
}

export function appendBlock(descriptor: number, payload: Uint8Array): void {
  const header = Buffer.alloc(Block.HeaderBytes);
  header.writeUInt32LE(payload.length, Block.Length);
  header.writeUInt32LE(crc32(header.subarray(0, Block.LengthChecksum)), Block.LengthChecksum);
  header.writeUInt32LE(crc32(payload), Block.Checksum);
  writeFileSync(descriptor, header);
  writeFileSync(descriptor, payload);
}

/** Each block's payload, or undefined for a damaged one. After a damaged length the rest cannot be found. */
export function* readBlocks(descriptor: number): Generator<Buffer | undefined, void> {
  const { size } = fstatSync(descriptor);
  for (let at = HEADER_BYTES; at < size; ) {
    const length = at + Block.HeaderBytes > size ? undefined : lengthOf(readAt(descriptor, at, Block.HeaderBytes));
    if (length === undefined || at + Block.HeaderBytes + length > size) return yield undefined;
    const block = readAt(descriptor, at, Block.HeaderBytes + length);
    const payload = block.subarray(Block.HeaderBytes);
    yield crc32(payload) === block.readUInt32LE(Block.Checksum) ? payload : undefined;
    at += block.length;
  }
}

function lengthOf(header: Buffer): number | undefined {
  const isIntact = crc32(header.subarray(0, Block.LengthChecksum)) === header.readUInt32LE(Block.LengthChecksum);
  return isIntact ? header.readUInt32LE(Block.Length) : undefined;
}

function readAt(descriptor: number, position: number, length: number): Buffer {
  const bytes = Buffer.allocUnsafe(length);
  return bytes.subarray(0, readSync(descriptor, bytes, 0, length, position));
}
