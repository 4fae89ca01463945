const PLAIN_TYPES = ['string', 'number', 'bigint', 'boolean'];

/** A driver may read any other value in ways of its own. */
export function isPlainValue(value: unknown): boolean {
  return PLAIN_TYPES.includes(typeof value) || value === null || Buffer.isBuffer(value) || value instanceof Date;
}

/** Text that differs whenever the parameters do, in value or in type. Undefined unless all are plain values. */
export function valueKey(values: readonly unknown[]): string | undefined {
  let key = '';
  for (const value of values) {
    if (typeof value === 'string') key += `:s${value.length}.${value}`;
    else if (typeof value === 'number') key += Object.is(value, -0) ? ':n-0' : `:n${value}`;
    else if (typeof value === 'bigint') key += `:i${value}`;
    else if (typeof value === 'boolean' || value === null) key += `:${value}`;
    else if (Buffer.isBuffer(value)) key += `:x${value.toString('hex')}`;
    // Drivers may write a date in this process's time zone.
    else if (value instanceof Date) key += `:d${value.getTime()}z${value.getTimezoneOffset()}`;
    else return undefined;
  }
  return key;
}

/** A copy that the caller cannot change while the cache is being asked. */
export function snapshot(value: unknown): unknown {
  if (Buffer.isBuffer(value)) return Buffer.from(value);
  return value instanceof Date ? new Date(value) : value;
}
