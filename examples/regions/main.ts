import { setTimeout as sleep } from 'node:timers/promises';
import { MARIADB } from '../../test/support/databases.js';
import { eventually } from '../../test/support/processes.js';
import { type Blog, openBlog } from './blog.js';
import { startRegions } from './deployment.js';

const LAG_SECONDS = 3;

if (!MARIADB.present) {
  console.error(`This example needs ${MARIADB.name}: ${MARIADB.install}`);
  process.exit(1);
}

console.log(`Starting two regions. East has the primary database; west's replica is ${LAG_SECONDS} s behind.\n`);
const deployment = await startRegions(LAG_SECONDS);
const blogs = await Promise.all([
  openBlog(deployment, 'east'),
  openBlog(deployment, 'west', { cluster: 'one' }),
  openBlog(deployment, 'west', { cluster: 'two' }),
]);
const [east, westOne, westTwo] = blogs;

async function show(heading: string, id: number): Promise<void> {
  console.log(heading);
  for (const [name, blog] of Object.entries({ east, 'west, cluster one': westOne, 'west, cluster two': westTwo })) {
    const { title, source } = await blog.read(id);
    console.log(`  ${name.padEnd(18)} "${title}" (loaded from the ${source})`);
  }
}

const until = (blog: Blog, id: number, title: string): Promise<unknown> =>
  eventually(async () => (await blog.read(id)).title === title, title);

try {
  await Promise.all(blogs.map((blog) => blog.caughtUp()));
  // A pool that opens before the first heartbeat invalidates its entries, which sends loads to the primary for a while.
  await sleep((LAG_SECONDS + 2) * 1000);
  await show('Everyone reads post 1:', 1);

  await westOne.rename(1, 'Edited in the west');
  await until(east, 1, 'Edited in the west');
  await show('West writes. Its replica does not have the row yet, so the marker sends its loaders to the primary:', 1);

  await show('Everyone reads post 2:', 2);
  await east.rename(2, 'Edited in the east');
  await show("East writes. West is behind by its replica's lag:", 2);
  await Promise.all([westOne, westTwo].map((blog) => until(blog, 2, 'Edited in the east')));
  await show("The row reaches the replica, and west's tailer invalidates both clusters:", 2);
} finally {
  await Promise.all(blogs.map((blog) => blog.close()));
  await deployment.stop();
}
