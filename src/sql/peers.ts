import { MemleaseError } from '../core/errors.js';

/** Loads an optional peer dependency. When it is missing, the error says how to install it. */
export async function importPeer<Module>(name: string, load: () => Promise<Module>): Promise<Module> {
  try {
    return await load();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ERR_MODULE_NOT_FOUND') throw error;
    throw misconfigured(`the package ${name} is not installed`, `npm install ${name}`, error);
  }
}

/** A fault that trying again will not cure, with what will. */
export function misconfigured(problem: string, fix: string, cause?: unknown): MemleaseError {
  return new MemleaseError('MISCONFIGURED', `${problem}. Fix: ${fix}`, { cause });
}
