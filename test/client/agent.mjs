// The library in another process or thread. Its loader asks the test for each value, so the test holds the gates.
import { parentPort } from 'node:worker_threads';
import { createCache } from 'memlease';

const channel = parentPort ?? process;
const send = (message) => (parentPort ? parentPort.postMessage(message) : process.send(message));
const queries = new Map();
let nextQuery = 0;
let api;

function query(name) {
  return new Promise((resolve, reject) => {
    queries.set(nextQuery, { resolve, reject });
    send({ query: nextQuery++, name });
  });
}

function open(options) {
  const cache = createCache({ ...options, onProblem() {} });
  const rows = cache.define('row', { ttl: '1h', tags: (id) => [`group:${id % 2}`], load: (id) => query(`row:${id}`) });
  const pages = cache.define('page', {
    ttl: '1h',
    async load(id, context) {
      await context.dependsOn(`page:${id}`);
      return [await query(`page:${id}`), ...(await context.getMany(rows, [id, id + 1]))];
    },
  });
  const sites = cache.define('site', {
    ttl: '1h',
    load: async (id, context) => (await context.getMany(pages, [id, 0])).flat(),
  });
  const herd = (id, size) => Promise.all(Array.from({ length: size }, () => rows.get(id)));
  return { ...rows, herd, page: pages.get, site: sites.get, invalidateTags: cache.invalidateTags };
}

channel.on('message', async ({ options, call, method, args, answer, value, error }) => {
  if (options) api = open(options);
  else if (method)
    send({
      call,
      ...(await api[method](...args).then(
        (value) => ({ value }),
        (error) => ({ error }),
      )),
    });
  else if (error) queries.get(answer).reject(error);
  else queries.get(answer).resolve(value);
});
