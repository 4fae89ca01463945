/** A histogram is an array of `Length` numbers: bucket n counts the times below 2^n µs, and the last number is their sum. */
export const enum Latency {
  Buckets = 26,
  SumOfSeconds = Buckets,
  Length,
}

const LONGEST_MICROSECONDS = 2 ** (Latency.Buckets - 1) - 1;

export function recordLatency(histogram: Float64Array, ms: number, weight = 1): void {
  histogram[32 - Math.clz32(Math.min(ms * 1000, LONGEST_MICROSECONDS))] += weight;
  histogram[Latency.SumOfSeconds] += (ms / 1000) * weight;
}

export function upperSecondsOf(bucket: number): number {
  return 2 ** bucket / 1e6;
}

/** In seconds, or undefined for an empty histogram. */
export function quantileOf(histogram: readonly number[], quantile: number): number | undefined {
  const counts = histogram.slice(0, Latency.Buckets);
  let rank = quantile * counts.reduce((total, count) => total + count, 0);
  for (const [bucket, count] of counts.entries()) {
    if (count > 0 && rank <= count) return upperSecondsOf(bucket - 1 + rank / count);
    rank -= count;
  }
  return undefined;
}
