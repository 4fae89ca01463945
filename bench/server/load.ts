import { randomBytes } from 'node:crypto';
import { connect } from 'node:net';

export type Dialect = 'text' | 'meta' | 'binary' | 'resp';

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
}

/** One pipeline of requests, whose keys are filled in before each send. Every get must hit. */
interface Round {
  bytes: Buffer;
  /** Where each key ends. */
  keyEnds: number[];
  replyBytes: number;
  replyEnding: string;
}

const KEY = 'user:post:0000000000';
const ROUNDS_PER_CONNECTION = 16;
const SILENCE_MS = 10_000;

function packet(magic: number, opcode: number, extras = '', key = '', value = ''): string {
  const header = Buffer.from([magic, opcode, 0, key.length, extras.length, ...Array(19).fill(0)]);
  header.writeUInt32BE(extras.length + key.length + value.length, 8);
  return header.toString('latin1') + extras + key + value;
}

/** Binary clients end a batch with a no-op. */
const NOOP: [string, string] = [packet(0x80, 0x0a), packet(0x81, 0x0a)];

function binaryExchange(isSet: boolean, keys: number, value: string): [string, string] {
  const flags = '\0'.repeat(4);
  if (isSet) return [packet(0x80, 0x01, flags + flags, KEY, value), packet(0x81, 0x01)];
  if (keys === 1) return [packet(0x80, 0x00, '', KEY), packet(0x81, 0x00, flags, '', value)];
  const [request, reply] = [packet(0x80, 0x0d, '', KEY), packet(0x81, 0x0d, flags, KEY, value)];
  return [request.repeat(keys) + NOOP[0], reply.repeat(keys) + NOOP[1]];
}

/** A request and its reply, as far as their lengths go. */
function exchange(dialect: Dialect, isSet: boolean, keys: number, value: string): [string, string] {
  if (dialect === 'binary') return binaryExchange(isSet, keys, value);
  const block = `${value.length}\r\n${value}\r\n`;
  if (dialect === 'resp') {
    const key = `$20\r\n${KEY}\r\n`;
    if (isSet) return [`*3\r\n$3\r\nSET\r\n${key}$${block}`, '+OK\r\n'];
    if (keys === 1) return [`*2\r\n$3\r\nGET\r\n${key}`, `$${block}`];
    return [`*${keys + 1}\r\n$4\r\nMGET\r\n${key.repeat(keys)}`, `*${keys}\r\n${`$${block}`.repeat(keys)}`];
  }
  if (dialect === 'meta') return isSet ? [`ms ${KEY} ${block}`, 'HD\r\n'] : [`mg ${KEY} v\r\n`, `VA ${block}`];
  if (isSet) return [`set ${KEY} 0 0 ${block}`, 'STORED\r\n'];
  return [`get${` ${KEY}`.repeat(keys)}\r\n`, `${`VALUE ${KEY} 0 ${block}`.repeat(keys)}END\r\n`];
}

function makeRound(dialect: Dialect, shape: Shape, value: string): Round {
  const exchanges = Array.from({ length: shape.depth }, () =>
    exchange(dialect, Math.random() < shape.setShare, shape.keysPerGet, value),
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

/**
 * Sends rounds on one connection while `goOn` allows, and resolves with the keys sent. To stay lighter than the server
 * it parses no reply: it checks each round's exact length and last bytes, so a miss or an error fails the run.
 */
function drive(port: number, rounds: Round[], nextId: () => number, goOn: () => boolean): Promise<number> {
  return new Promise((resolve, reject) => {
    const buffer = Buffer.allocUnsafe(256 * 1024);
    let round = rounds[0];
    let awaited = 0;
    let sent = 0;
    const send = (): void => {
      round = rounds[(Math.random() * rounds.length) | 0];
      for (const end of round.keyEnds) writeId(round.bytes, end, nextId());
      awaited = round.replyBytes;
      sent += round.keyEnds.length;
      socket.write(round.bytes);
    };
    const callback = (length: number): boolean => {
      awaited -= length;
      if (awaited > 0) return true;
      const ending = buffer.toString('latin1', Math.max(0, length - round.replyEnding.length), length);
      if (awaited < 0 || !round.replyEnding.endsWith(ending)) socket.destroy(new Error('a reply was wrong'));
      else if (goOn()) send();
      else socket.end();
      return true;
    };
    const socket = connect({ port, host: '127.0.0.1', noDelay: true, onread: { buffer, callback } }, send);
    const watchdog = setInterval(
      (seen: { sent: number }) => {
        if (seen.sent === sent) socket.destroy(new Error('a reply was short or never came'));
        seen.sent = sent;
      },
      SILENCE_MS,
      { sent: -1 },
    );
    socket.on('error', reject).on('close', () => {
      clearInterval(watchdog);
      if (awaited === 0) resolve(sent);
      else reject(new Error('the server closed a connection'));
    });
  });
}

const NOISE = randomBytes(2 ** 20).toString('latin1');

async function run(
  port: number,
  dialect: Dialect,
  { valueBytes }: DataSet,
  shape: Shape,
  nextId: () => number,
  goOn: () => boolean,
): Promise<number> {
  const value = NOISE.slice(0, valueBytes);
  const variants = shape.setShare % 1 === 0 ? 1 : ROUNDS_PER_CONNECTION;
  const counts = Array.from({ length: shape.connections }, () => {
    const rounds = Array.from({ length: variants }, () => makeRound(dialect, shape, value));
    return drive(port, rounds, nextId, goOn);
  });
  return (await Promise.all(counts)).reduce((total, count) => total + count);
}

/** Stores the keys from `first` on. */
export async function fill(port: number, dialect: Dialect, data: DataSet, first = 0): Promise<void> {
  const shape = { connections: 4, keysPerGet: 1, depth: 64, setShare: 1 };
  let next = first;
  await run(
    port,
    dialect,
    data,
    shape,
    () => next++ % data.keys,
    () => next < data.keys,
  );
}

/** Asks for uniformly random keys for so long, and returns how many. */
export function applyLoad(port: number, dialect: Dialect, data: DataSet, shape: Shape, ms: number): Promise<number> {
  const deadline = performance.now() + ms;
  return run(
    port,
    dialect,
    data,
    shape,
    () => (Math.random() * data.keys) | 0,
    () => performance.now() < deadline,
  );
}
