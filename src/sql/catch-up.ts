import { MemleaseError } from '../core/errors.js';
import { type Duration, parseDuration } from '../core/units.js';

/** The deadline and the error of `caughtUp`. `attempt` resolves with whether it got there, and may never settle. */
export async function awaitCatchUp(
  timeout: Duration,
  attempt: (timeoutMs: number) => Promise<boolean>,
  whyBehind: () => string,
): Promise<void> {
  const timeoutMs = parseDuration(timeout, 'caughtUp: timeout');
  let timer: NodeJS.Timeout | undefined;
  const expired = new Promise<boolean>((resolve) => {
    timer = setTimeout(resolve, timeoutMs, false);
  });
  if (await Promise.race([attempt(timeoutMs), expired]).finally(() => clearTimeout(timer))) return;
  throw new MemleaseError('WAIT_TIMEOUT', `not caught up within ${timeout}: ${whyBehind()}`);
}
