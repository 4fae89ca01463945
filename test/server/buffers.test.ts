import { once } from 'node:events';
import { type AddressInfo, createServer, Socket } from 'node:net';
import { afterEach, expect, it, onTestFinished, vi } from 'vitest';
import { Region } from '../../src/core/region.js';
import { Output } from '../../src/protocol/output.js';
import { BUDGET_LIMITS, BufferBudget } from '../../src/transport/inbound/budget.js';
import { BufferPool } from '../../src/transport/inbound/buffers.js';
import { Connection } from '../../src/transport/inbound/connection.js';
import { eventually } from '../support/processes.js';
import { Client } from './support.js';

afterEach(() => vi.useRealTimers());

function holders(budget: BufferBudget, count: number) {
  return Array.from({ length: count }, () => {
    const holder = {
      admit: vi.fn(),
      drop: vi.fn(() => {
        budget.hold(holder, 0);
        budget.leave(holder);
      }),
    };
    return holder;
  });
}

it('makes large requests take turns, and drops one that stalls in the way', () => {
  vi.useFakeTimers();
  const budget = new BufferBudget({ softBytes: 100, hardBytes: 300, idleMs: 1000 });
  const [stalled, waiting] = holders(budget, 2);
  expect([budget.enter(stalled, 80), budget.enter(waiting, 80)]).toEqual([true, false]);
  for (const holder of [stalled, waiting]) budget.hold(holder, 10);
  vi.advanceTimersByTime(900);
  expect(waiting.admit).not.toHaveBeenCalled();
  vi.advanceTimersByTime(400);
  expect([stalled.drop, waiting.admit, waiting.drop].map((call) => call.mock.calls.length)).toEqual([1, 1, 0]);
});

it('drops the stalest holder at the hard cap, and idle ones down to the soft cap', () => {
  vi.useFakeTimers();
  const budget = new BufferBudget({ softBytes: 100, hardBytes: 300, idleMs: 1000 });
  const all = holders(budget, 4);
  const dropped = () => all.map((holder) => holder.drop.mock.calls.length);
  for (const index of [0, 1, 2, 0, 3]) budget.hold(all[index], 90);
  expect(dropped()).toEqual([0, 1, 0, 0]);
  vi.advanceTimersByTime(5000);
  expect(dropped()).toEqual([1, 1, 1, 0]);
});

function newHost() {
  const counts = { countRead() {}, countWritten() {}, countDropped() {} };
  return { output: new Output(), pool: new BufferPool(), budget: new BufferBudget(BUDGET_LIMITS), ...counts };
}

it('runs no waiting request once its socket is destroyed, as when the server stops to save the cache', () => {
  const socket = new Socket();
  let resume = () => {};
  const serve = vi.fn((_input, start) => {
    resume = connection.pause();
    return start;
  });
  const connection = new Connection(socket, -1, newHost(), () => ({ bytesWanted: 0, closed() {}, serve }));
  connection.receive(Region.allocate(1), 1);
  resume();
  expect(serve).toHaveBeenCalledTimes(2);
  socket.destroy();
  resume();
  expect(serve).toHaveBeenCalledTimes(2);
});

it('holds later requests behind a deferred reply', async () => {
  const host = newHost();
  const { output } = host;
  let finish: ((reply: Buffer) => void) | undefined;
  const server = createServer((socket) => {
    // Echoes each byte, but defers its answer to a question mark.
    const connection = new Connection(socket, -1, host, (peer) => ({
      bytesWanted: 0,
      closed() {},
      serve(input, start, end) {
        for (let at = start; at < end; ) {
          if (input.bytes[at++] === '?'.charCodeAt(0)) finish = peer.defer();
          else output.copy(input, at - 1, 1);
          if (!peer.mayContinue()) return at;
        }
        return end;
      },
    }));
    socket.on('data', (bytes) => connection.receive(new Region(bytes), bytes.length));
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const client = new Client((server.address() as AddressInfo).port);
  client.send('a?b');
  expect(await client.until('a')).toBe('a');
  client.send('c');
  (await eventually(() => finish, 'the deferral'))(Buffer.from('!'));
  expect(await client.until('c')).toBe('!bc');
});
