import { DIALECTS, type Proxies, withProxies } from '../router.js';
import { GROUPS, type Group } from './inputs.js';
import type { Row } from './row.js';

const ROUND_MS = 200;

/** A proxy keeps nothing for a key, so more of them would only be longer to store. */
const MOST_KEYS = 1_000_000;

async function surveyGroup(proxies: Proxies, dialect: string, { name, data, shapes }: Group): Promise<Row[]> {
  await proxies.fill(data);
  const rows: Row[] = [];
  for (const [title, shape] of Object.entries(shapes)) {
    const { ratios } = await proxies.compare(data, shape, ROUND_MS);
    rows.push({
      interface: `route, ${dialect}`,
      input: `${name}, ${title}`,
      peer: 'twemproxy',
      ratio: ratios.twemproxy,
    });
  }
  return rows;
}

/** Keys per proxy CPU-second. The filter picks by dialect and size, as in `resp 1 MB`. */
export async function survey(filter: string): Promise<Row[]> {
  const rows: Row[] = [];
  for (const dialect of DIALECTS) {
    const groups = GROUPS.filter(({ name, data }) => data.keys <= MOST_KEYS && `${dialect} ${name}`.includes(filter));
    if (groups.length === 0) continue;
    await withProxies(dialect, async (proxies) => {
      for (const group of groups) rows.push(...(await surveyGroup(proxies, dialect, group)));
    });
  }
  return rows;
}
