import { DIALECTS, withProxies } from '../router.js';
import { GROUPS } from './inputs.js';
import type { Row } from './row.js';

const ROUND_MS = 200;

/** A proxy keeps nothing for a key, so more of them would only be longer to store. */
const MOST_KEYS = 1_000_000;

/** Keys per proxy CPU-second. */
export async function survey(filter: string): Promise<Row[]> {
  const rows: Row[] = [];
  for (const dialect of DIALECTS) {
    await withProxies(dialect, async (proxies) => {
      for (const { name, data, shapes } of GROUPS.filter(({ data }) => data.keys <= MOST_KEYS)) {
        const wanted = Object.entries(shapes).filter(([title]) => `${dialect} ${name}, ${title}`.includes(filter));
        if (wanted.length > 0) await proxies.fill(data);
        for (const [title, shape] of wanted) {
          const { ratios } = await proxies.compare(data, shape, ROUND_MS);
          rows.push({
            interface: `route, ${dialect}`,
            input: `${name}, ${title}`,
            peer: 'twemproxy',
            ratio: ratios.twemproxy,
          });
        }
      }
    });
  }
  return rows;
}
