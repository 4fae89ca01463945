export const ROWS = 1 << 15;
export const NO_ROW = -1;
/** A key may lie in any row of one set. A table that is half full then finds room for all but one key in 250. */
const SET_ROWS = 16;

/** What the model caches know of each traced key. A row is free when none of them holds it. */
export class TracedKeys {
  readonly hashes = new Int32Array(ROWS);
  /** A bit for each model cache. */
  readonly holders = new Uint8Array(ROWS);
  readonly bytes = new Int32Array(ROWS);
  readonly ttls = new Float32Array(ROWS);
  readonly spaces = new Uint8Array(ROWS);
  /** 1 after a miss in the real cache, until the write that follows it. */
  readonly awaitsFill = new Uint8Array(ROWS);

  find(hash: number): number {
    const first = firstRowOf(hash);
    for (let row = first; row < first + SET_ROWS; row++) {
      if (this.hashes[row] === hash && this.holders[row] !== 0) return row;
    }
    return NO_ROW;
  }

  /** The row stays free until a model cache stores it. */
  claim(hash: number, space: number): number {
    const first = firstRowOf(hash);
    for (let row = first; row < first + SET_ROWS; row++) {
      if (this.holders[row] !== 0) continue;
      this.hashes[row] = hash;
      this.spaces[row] = space;
      this.awaitsFill[row] = 0;
      return row;
    }
    return NO_ROW;
  }
}

/** The low bits are alike in all traced keys. */
function firstRowOf(hash: number): number {
  return (hash >>> 17) & (ROWS - SET_ROWS);
}
