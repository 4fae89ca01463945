/** Calls back outside the promise, so that what the callback throws is an uncaught exception, as with the drivers. */
export function callBack<Result>(
  outcome: Promise<Result>,
  onResult: (result: Result) => void,
  onError: (error: unknown) => void,
): void {
  outcome.then(
    (result) => process.nextTick(onResult, result),
    (error) => process.nextTick(onError, error),
  );
}

/** Gives each connection one wrapper, since query builders keep their own state by a connection's identity. */
export function memoized<Key extends object, Value>(make: (key: Key) => Value): (key: Key) => Value {
  const made = new WeakMap<Key, Value>();
  return (key) => {
    if (!made.has(key)) made.set(key, make(key));
    return made.get(key) as Value;
  };
}
