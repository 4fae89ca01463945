import type { z } from 'zod';
import { MemleaseError } from './errors.js';

/** A wrong option. `path` lets a configuration file's reader point at the line. */
export class OptionError extends MemleaseError {
  readonly path: readonly PropertyKey[];

  constructor(path: readonly PropertyKey[], message: string) {
    super('INVALID_OPTION', message);
    this.path = path;
  }
}

/** `['pools', 'hot', 'servers', 0]` reads `pools.hot.servers[0]`. */
export function fieldName(path: readonly PropertyKey[]): string {
  const parts = path.map((part) => (typeof part === 'number' ? `[${part}]` : `.${String(part)}`));
  return parts.join('').replace(/^\./, '');
}

/** Checks options against their schema. The error is one line that names the first wrong field. */
export function checkOptions<Schema extends z.ZodType>(schema: Schema, input: unknown): z.output<Schema> {
  const result = schema.safeParse(input);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  if (issue.code === 'unrecognized_keys') {
    const path = [...issue.path, issue.keys[0]];
    throw new OptionError(path, `${fieldName(path)} is not an option`);
  }
  throw new OptionError(issue.path, `${fieldName(issue.path) || 'options'}: ${issue.message}`);
}

/** Parses one field with a function that names the field in its errors. */
export function parseField<T>(path: readonly PropertyKey[], parse: (field: string) => T): T {
  try {
    return parse(fieldName(path));
  } catch (error) {
    throw error instanceof MemleaseError ? new OptionError(path, error.message) : error;
  }
}
