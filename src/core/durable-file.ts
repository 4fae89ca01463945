import { open, readFile, rename } from 'node:fs/promises';
import { syncFolderOf } from './stored-file.js';

/** Undefined if there is no such file. */
export async function readIfPresent(path: string): Promise<string | undefined> {
  try {
    return await readFile(path, 'utf8');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw error;
  }
}

export function appendDurably(path: string, text: string): Promise<void> {
  return writeAndSync(path, 'a', text);
}

/** After a crash the file holds all of the old text or all of the new. */
export async function replaceDurably(path: string, text: string): Promise<void> {
  await writeAndSync(`${path}.new`, 'w', text);
  await rename(`${path}.new`, path);
  syncFolderOf(path);
}

async function writeAndSync(path: string, flags: string, text: string): Promise<void> {
  const file = await open(path, flags, 0o600);
  try {
    await file.writeFile(text);
    await file.sync();
  } finally {
    await file.close();
  }
}
