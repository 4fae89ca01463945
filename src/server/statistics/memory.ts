import { Latency } from '../../core/latency.js';
import { Ring, type RingShape } from './ring.js';

/** What is sampled or reported besides the events of keys, and numbered on from `KeyEvent.Count`. */
export const enum Kind {
  /** A read from a socket, which is timed. */
  Turn = 9,
  /** `Note.Amount` is the item's size. */
  LargeWrite,
  SampledKinds,
  /** The text is the command's name, a line feed and its key. */
  SlowCommand = SampledKinds,
  /** In the trace: the key can no longer be evicted. */
  Pin,
  /** In the trace: a keyspace was emptied. */
  Flush,
}

/** A sampled event, with its key. */
export const enum Note {
  /** Milliseconds or bytes. */
  Amount = 0,
  Weight = 8,
  Kind = 12,
  Space = 13,
  /** A longer text is cut. */
  Length = 14,
  Text = 16,
  TextBytes = 256,
}

/** One event of the trace, which has everything that happens to a share of the keys, chosen by their hash. */
export const enum Step {
  Time = 0,
  /** 32 bits, as a float. */
  Ttl = 8,
  Hash = 12,
  Bytes = 16,
  Kind = 20,
  Space = 21,
}

/** What the collector tells the threads. */
export const enum Dial {
  /** A key is traced if its hash has none of these bits. */
  TraceMask,
  /** A write of more bytes may belong among the largest keys. */
  LargeBytes,
  Count,
}

export const NOTES: RingShape = { records: 8192, recordBytes: Note.Text + Note.TextBytes };
export const TRACE: RingShape = { records: 32_768, recordBytes: 24 };

/** Tracing a key costs about a third of serving it. */
const FIRST_TRACE_MASK = 31;

/** What the threads share for statistics. It travels in `workerData`. */
export interface StatisticsMemory {
  readonly dials: Int32Array;
  readonly notes: SharedArrayBuffer;
  readonly trace: SharedArrayBuffer;
  /** `totals` counts a thread's events, by kind. */
  readonly threads: readonly { readonly totals: Float64Array; readonly latency: Float64Array }[];
}

export function allocateStatistics(threads: number): StatisticsMemory {
  const floats = (count: number): Float64Array => new Float64Array(new SharedArrayBuffer(count * 8));
  const dials = new Int32Array(new SharedArrayBuffer(Dial.Count * 4));
  dials[Dial.TraceMask] = FIRST_TRACE_MASK;
  return {
    dials,
    notes: Ring.allocate(NOTES),
    trace: Ring.allocate(TRACE),
    threads: Array.from({ length: threads }, () => ({
      totals: floats(Kind.SampledKinds),
      latency: floats(Latency.Length),
    })),
  };
}
