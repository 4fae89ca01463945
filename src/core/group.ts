/** Adds an item to the list kept under `key`. */
export function addTo<Key, Item>(groups: Map<Key, Item[]>, key: Key, item: Item): void {
  const group = groups.get(key);
  if (group) group.push(item);
  else groups.set(key, [item]);
}

/** `Map.groupBy`, which Node 20 lacks. Neighbours mostly belong together, and then need no lookup. */
export function groupBy<Key, Item>(items: readonly Item[], keyOf: (item: Item) => Key): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  let lastKey: Key | undefined;
  let group: Item[] | undefined;
  for (const item of items) {
    const key = keyOf(item);
    if (key !== lastKey) group = groups.get(key);
    lastKey = key;
    if (group) group.push(item);
    else {
      group = [item];
      groups.set(key, group);
    }
  }
  return groups;
}

/** Runs each group at once, and settles as `Promise.all` does. The usual single group costs no further promise. */
export function inGroups<Key, Item>(
  items: Item[],
  keyOf: (item: Item) => Key,
  run: (key: Key, group: Item[]) => Promise<unknown>,
): Promise<unknown> {
  if (items.length === 1) return run(keyOf(items[0]), items);
  const runs: Promise<unknown>[] = [];
  for (const [key, group] of groupBy(items, keyOf)) runs.push(run(key, group));
  return runs.length === 1 ? runs[0] : Promise.all(runs);
}
