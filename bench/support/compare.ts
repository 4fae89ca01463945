export function median(values: readonly number[]): number {
  const sorted = values.toSorted((left, right) => left - right);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export interface Comparison {
  /** Each contender's median figure. */
  figures: Record<string, number>;
  /** For each contender, the median over the rounds of the first contender's figure divided by its own. */
  ratios: Record<string, number>;
}

/**
 * Measures the contenders in turn, round after round; the first is ours. A noisy machine drifts slowly, so figures
 * taken next to each other make a steadier ratio than their medians do.
 */
export async function compare(contenders: Record<string, () => Promise<number>>, rounds = 3): Promise<Comparison> {
  const names = Object.keys(contenders);
  const samples: Record<string, number>[] = [];
  for (let round = 0; round < rounds; round++) {
    const sample: Record<string, number> = {};
    for (const name of names) sample[name] = await contenders[name]();
    samples.push(sample);
  }
  const medians = (pick: (sample: Record<string, number>, name: string) => number): Record<string, number> =>
    Object.fromEntries(names.map((name) => [name, median(samples.map((sample) => pick(sample, name)))]));
  return {
    figures: medians((sample, name) => sample[name]),
    ratios: medians((sample, name) => sample[names[0]] / sample[name]),
  };
}
