import { misconfigured } from './peers.js';

const FORMAT = 1;

/** The comment on what setup creates. It is part of the definition, so a dump without rows keeps it. */
export const FORMAT_MARK = `memlease format ${FORMAT}`;

/** Refuses an existing object that is another release's, or the application's own. */
export function checkFormat(object: string, comment: string | null): void {
  const found = /\bmemlease format (\d+)/.exec(comment ?? '')?.[1];
  if (found === undefined) {
    throw misconfigured(`${object} lacks the comment "${FORMAT_MARK}", so it is not memlease's`, 'rename or drop it');
  }
  if (Number(found) !== FORMAT) {
    throw misconfigured(`${object} is in format ${found}, and this release reads format ${FORMAT}`, 'upgrade memlease');
  }
}
