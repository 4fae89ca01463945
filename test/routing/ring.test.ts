import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { expect, it } from 'vitest';
import { md5 } from '../../src/routing/key-hashes.js';
import { Ring } from '../../src/routing/ring.js';
import { describeWith, PHP_MEMCACHED } from '../support/needs.js';

const hashOf = (key: string) => md5(Buffer.from(key), 0, key.length);
const fleet = (count: number) =>
  Array.from({ length: count }, (_, at) => ({ host: `cache${at}`, port: 11211, weight: 1 }));
const keys = (count: number) => Array.from({ length: count }, (_, index) => `user:${index}`);

it("agrees with node:crypto's MD5 at every length", () => {
  for (let length = 0; length < 260; length++) {
    const bytes = Buffer.from(Array.from({ length: length + 3 }, (_, at) => at * 37 + length));
    expect(md5(bytes, 3, bytes.length)).toBe(createHash('md5').update(bytes.subarray(3)).digest().readUInt32LE());
  }
});

it('moves about one key in a thousand when a server joins a thousand, and only to that server', () => {
  const [before, after] = [new Ring(fleet(1000), 'libmemcached'), new Ring(fleet(1001), 'libmemcached')];
  const moved = keys(200_000)
    .map(hashOf)
    .filter((hash) => before.ownerOf(hash) !== after.ownerOf(hash));
  expect(moved.length).toBeGreaterThan(120);
  expect(moved.length).toBeLessThan(280);
  expect(new Set(moved.map((hash) => after.ownerOf(hash)))).toEqual(new Set([1000]));
});

it('gives each member the arcs of the hashes that it owns', () => {
  const ring = new Ring(fleet(5), 'libmemcached');
  for (const [owner, arcs] of ring.arcs().entries()) {
    for (const [at, bound] of arcs.entries()) expect(ring.ownerOf(bound - (at % 2))).toBe(owner);
  }
});

describeWith([PHP_MEMCACHED], 'libmemcached', () => {
  // Asking for a key's server connects to nothing.
  const PLACE_KEYS = `
    [$members, $keys] = json_decode(stream_get_contents(STDIN), true);
    $client = new Memcached();
    $client->setOption(Memcached::OPT_LIBKETAMA_COMPATIBLE, true);
    $client->addServers(array_map('array_values', $members));
    echo json_encode(array_map(fn ($key) => $client->getServerByKey($key)['host'], $keys));`;

  it.each([5, 25, 49])('places keys as it does on %i servers, with and without weights', (count) => {
    const equal = fleet(count).map((member, at) => ({ ...member, host: `127.0.0.${at + 1}` }));
    const weighted = equal.map((member, at) => ({ ...member, port: 11211 + (at % 2), weight: 1 + (at % 3) }));
    for (const members of [equal, weighted]) {
      const ring = new Ring(members, 'libmemcached');
      const theirs = execFileSync('php', ['-r', PLACE_KEYS], { input: JSON.stringify([members, keys(3000)]) });
      expect(keys(3000).map((key) => members[ring.ownerOf(hashOf(key))].host)).toEqual(JSON.parse(`${theirs}`));
    }
  });
});
