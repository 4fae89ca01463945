/** One input through one interface, beside the best peer for it. */
export interface Row {
  interface: string;
  input: string;
  peer: string;
  /** Our speed over the peer's, so that above 1 is faster. */
  ratio: number;
}

export interface Part {
  /** `filter` narrows a part to the rows whose interface or input contains it, where the part can do so. */
  survey(filter: string): Promise<Row[]>;
}
