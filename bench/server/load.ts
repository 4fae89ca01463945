import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { cpuSecondsOf } from '../support/cpu.js';
import { type Dialect, exchange, KEY, NOOP } from './exchanges.js';

export type { Dialect };

export interface DataSet {
  keys: number;
  valueBytes: number;
}

export interface Shape {
  connections: number;
  keysPerGet: number;
  /** Requests that a connection sends before it waits for their replies. */
  depth: number;
  setShare: number;
  /** Asks for keys that are not stored. */
  misses?: boolean;
  /** Picks keys by Zipf's law with exponent 1, and not uniformly. */
  skewed?: boolean;
}

/** One pipeline of requests, whose keys are filled in before each send. */
interface Round {
  bytes: Buffer;
  /** Where each key ends. */
  keyEnds: number[];
  replyBytes: number;
  replyEnding: string;
}

const ROUNDS_PER_CONNECTION = 16;
const SILENCE_MS = 10_000;
const CONNECTS_AT_ONCE = 250;
const FILL_ROUND_BYTES = 256 * 1024;

function makeRound(dialect: Dialect, shape: Shape, value: string): Round {
  const exchanges = Array.from({ length: shape.depth }, () =>
    exchange(dialect, Math.random() < shape.setShare, shape.keysPerGet, shape.misses ? undefined : value),
  );
  if (dialect === 'binary' && shape.setShare > 0) exchanges.push(NOOP);
  const requests = exchanges.map(([request]) => request).join('');
  const replies = exchanges.map(([, reply]) => reply).join('');
  return {
    bytes: Buffer.from(requests, 'latin1'),
    keyEnds: [...requests.matchAll(new RegExp(KEY, 'g'))].map(({ index }) => index + KEY.length),
    replyBytes: replies.length,
    replyEnding: replies.slice(-12),
  };
}

function writeId(bytes: Buffer, end: number, id: number): void {
  for (let at = end - 1, rest = id; at >= end - 8; at--, rest = (rest / 10) | 0) bytes[at] = 0x30 + (rest % 10);
}

/** Replies are only counted, so all connections can read into one buffer. */
const INPUT = Buffer.allocUnsafe(256 * 1024);

/** To stay lighter than the server it parses no reply. It checks each round's exact length and last bytes instead. */
class Driver {
  readonly socket: Socket;
  #onRead = (_length: number): void => {};

  constructor(port: number) {
    const callback = (length: number): boolean => {
      this.#onRead(length);
      return true;
    };
    this.socket = connect({ port, host: '127.0.0.1', noDelay: true, onread: { buffer: INPUT, callback } });
  }

  /** Sends rounds while `goOn` allows, and resolves with the keys sent. */
  drive(rounds: Round[], nextId: () => number, goOn: () => boolean): Promise<number> {
    return new Promise((resolve, reject) => {
      let round = rounds[0];
      let awaited = 0;
      let sent = 0;
      const send = (): void => {
        round = rounds[(Math.random() * rounds.length) | 0];
        for (const end of round.keyEnds) writeId(round.bytes, end, nextId());
        awaited = round.replyBytes;
        sent += round.keyEnds.length;
        this.socket.write(round.bytes);
      };
      this.#onRead = (length) => {
        awaited -= length;
        if (awaited > 0) return;
        const ending = INPUT.toString('latin1', Math.max(0, length - round.replyEnding.length), length);
        if (awaited < 0 || !round.replyEnding.endsWith(ending)) reject(new Error('a reply was wrong'));
        else if (goOn()) send();
        else resolve(sent);
      };
      this.socket.on('error', reject).on('close', () => reject(new Error('the server closed a connection')));
      send();
    });
  }
}

/** Opens them in groups that fit any server's listen queue. */
async function withDrivers<Result>(
  port: number,
  count: number,
  use: (drivers: Driver[]) => Promise<Result>,
): Promise<Result> {
  const drivers: Driver[] = [];
  try {
    while (drivers.length < count) {
      const group = Array.from({ length: Math.min(count - drivers.length, CONNECTS_AT_ONCE) }, () => new Driver(port));
      drivers.push(...group);
      await Promise.all(group.map(({ socket }) => once(socket, 'connect')));
    }
    return await use(drivers);
  } finally {
    // A reset leaves no port waiting, of which thousands of connections a round would run out.
    for (const { socket } of drivers) socket.resetAndDestroy();
  }
}

const NOISE = randomBytes(2 ** 20).toString('latin1');

async function run(
  drivers: Driver[],
  dialect: Dialect,
  { valueBytes }: DataSet,
  shape: Shape,
  nextId: () => number,
  goOn: () => boolean,
): Promise<number> {
  const value = NOISE.slice(0, valueBytes);
  const variants = shape.setShare % 1 === 0 ? 1 : ROUNDS_PER_CONNECTION;
  let lastHeardAt = performance.now();
  const goOnAfterReply = (): boolean => {
    lastHeardAt = performance.now();
    return goOn();
  };
  const watchdog = setInterval(() => {
    if (performance.now() - lastHeardAt < SILENCE_MS) return;
    for (const { socket } of drivers) socket.destroy(new Error('a reply was short or never came'));
  }, SILENCE_MS);
  const counts = drivers.map((driver) => {
    const rounds = Array.from({ length: variants }, () => makeRound(dialect, shape, value));
    return driver.drive(rounds, nextId, goOnAfterReply);
  });
  const sent = await Promise.all(counts).finally(() => clearInterval(watchdog));
  return sent.reduce((total, count) => total + count);
}

/** Stores the keys from `first` on. */
export async function fill(port: number, dialect: Dialect, data: DataSet, first = 0): Promise<void> {
  const depth = Math.min(64, Math.ceil(FILL_ROUND_BYTES / data.valueBytes));
  const shape = { connections: 4, keysPerGet: 1, depth, setShare: 1 };
  let next = first;
  const nextId = (): number => next++ % data.keys;
  await withDrivers(port, shape.connections, (drivers) =>
    run(drivers, dialect, data, shape, nextId, () => next < data.keys),
  );
}

function idPicker({ keys }: DataSet, { misses, skewed }: Shape): () => number {
  const first = misses ? keys : 0;
  // Ranks are scattered by a prime, so that the hot keys were not stored next to each other.
  if (skewed) return () => first + ((Math.floor(keys ** Math.random()) * 7919) % keys);
  return () => first + ((Math.random() * keys) | 0);
}

function runFor(drivers: Driver[], dialect: Dialect, data: DataSet, shape: Shape, ms: number): Promise<number> {
  const deadline = performance.now() + ms;
  return run(drivers, dialect, data, shape, idPicker(data, shape), () => performance.now() < deadline);
}

/** Asks for random keys for so long, and returns how many. */
export function applyLoad(port: number, dialect: Dialect, data: DataSet, shape: Shape, ms: number): Promise<number> {
  return withDrivers(port, shape.connections, (drivers) => runFor(drivers, dialect, data, shape, ms));
}

/** Like `applyLoad`, per second of the process's CPU time. Every connection has had a reply before the count starts. */
export function keysPerCpuSecond(
  { port, pid }: { port: number; pid: number },
  dialect: Dialect,
  data: DataSet,
  shape: Shape,
  ms: number,
): Promise<number> {
  return withDrivers(port, shape.connections, async (drivers) => {
    await runFor(drivers, dialect, data, shape, 0);
    const before = cpuSecondsOf(pid);
    const keys = await runFor(drivers, dialect, data, shape, ms);
    return keys / (cpuSecondsOf(pid) - before);
  });
}
