import { type Item, Mark } from '../../engine/item.js';

/** The marks of a lease's placeholder, which may be marked stale as well. */
export const LEASE_MARKS = Mark.Placeholder | Mark.Leased;
/** What a delete with a hold-off leaves: a placeholder that nobody holds and nobody can win. */
export const HOLD_OFF_MARKS = Mark.Placeholder;

export function isHoldOff(item: Item): boolean {
  return (item.shape & Mark.LeaseState) === HOLD_OFF_MARKS;
}
