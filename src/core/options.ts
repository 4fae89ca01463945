import * as v from 'valibot';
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
export function checkOptions<Schema extends v.GenericSchema>(schema: Schema, input: unknown): v.InferOutput<Schema> {
  // To valibot a list is an object too.
  if (Array.isArray(input)) throw new OptionError([], 'options: expected object');
  // The default messages quote the value, which may hold a password.
  const message = ({ expected }: v.BaseIssue<unknown>): string => `expected ${expected?.toLowerCase()}`;
  const result = v.safeParse(schema, input, { abortEarly: true, message });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const path = issue.path?.map(({ key }) => key as PropertyKey) ?? [];
  if (issue.expected === 'never') throw new OptionError(path, `${fieldName(path)} is not an option`);
  if (issue.expected === `"${String(path.at(-1))}"`) throw new OptionError(path, `${fieldName(path)} is missing`);
  throw new OptionError(path, `${fieldName(path) || 'options'}: ${issue.message}`);
}

/** Parses one field with a function that names the field in its errors. */
export function parseField<T>(path: readonly PropertyKey[], parse: (field: string) => T): T {
  try {
    return parse(fieldName(path));
  } catch (error) {
    throw error instanceof MemleaseError ? new OptionError(path, error.message) : error;
  }
}
