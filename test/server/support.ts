import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { promisify } from 'node:util';
import { expect, onTestFinished } from 'vitest';
import { CLI } from '../support/processes.js';
import { seededRandom } from '../support/random.js';
import { startMemlease } from '../support/servers.js';

/** A raw connection that speaks in latin1 strings. */
export class Client {
  socket: Socket;
  received = '';
  closed: Promise<unknown>;
  #wake = () => {};

  constructor(to: number | Socket) {
    this.socket = typeof to === 'number' ? connect({ port: to, host: '127.0.0.1', noDelay: true }) : to;
    this.socket.setEncoding('latin1');
    this.closed = new Promise((resolve) => this.socket.on('close', resolve));
    this.socket.on('error', () => {}).on('close', () => this.#wake());
    this.socket.on('data', (text) => {
      this.received += text;
      this.#wake();
    });
    onTestFinished(() => void this.socket.destroy());
  }

  send(text: string) {
    this.socket.write(text, 'latin1');
  }

  /** Takes all that has come, once it ends with `ending` or the connection closes. */
  async until(ending: string) {
    while (!this.received.endsWith(ending) && !this.socket.closed) {
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
    }
    const text = this.received;
    this.received = '';
    return text;
  }

  /** All replies to `requests`, however many, found by a no-op behind them. */
  async ask(requests: string) {
    this.send(`${requests}mn\r\n`);
    return (await this.until('MN\r\n')).replace(/MN\r\n$/, '');
  }

  async stats(group = '') {
    const lines = [...(await this.ask(`stats ${group}\r\n`)).matchAll(/STAT (\S+) (\S+)/g)];
    return Object.fromEntries(lines.map(([, name, value]) => [name, Number(value)]));
  }
}

/** A client that sends and never reads. */
export async function deafClient(port: number, requests: string) {
  const socket = connect(port, '127.0.0.1').pause();
  socket.on('error', () => {});
  onTestFinished(() => void socket.destroy());
  await once(socket, 'connect');
  socket.write(requests, 'latin1');
  return socket;
}

/** A server for one test. */
export async function serve(...args: string[]) {
  const server = await startMemlease({ args });
  onTestFinished(async () => void (await server.stop()));
  return server;
}

/** Runs a server that is expected not to start, and returns its complaint. */
export async function refusalOf(args: string[], variables = {}) {
  const options = { env: { ...process.env, ...variables }, timeout: 20_000 };
  const failure = await promisify(execFile)(process.execPath, [CLI, 'serve', '-p', '0', ...args], options).catch(
    (error) => error,
  );
  expect([failure.code, failure.stderr.split('\n').length]).toEqual([1, 2]);
  return failure.stderr as string;
}

export const set = (key: string, value: string, rest = '') => `set ${key} 0 0 ${value.length}${rest}\r\n${value}\r\n`;
export const hit = (key: string, value: string) => `VALUE ${key} 0 ${value.length}\r\n${value}\r\n`;
export const times = (count: number, text: (index: number) => string) =>
  Array.from({ length: count }, (_, index) => text(index)).join('');

/** Seeded requests of every keyed command. `<cas>` stands where a CAS value goes. */
export function requestMaker(seed: number) {
  const random = seededRandom(seed);
  const pick = <T>(...choices: T[]) => choices[Math.floor(random() * choices.length)];
  const some = (...flags: string[]) =>
    flags
      .map((flag) => ({ flag, order: random() }))
      .filter(({ order }) => order < 0.3)
      .sort((left, right) => left.order - right.order)
      .map(({ flag }) => ` ${flag}`)
      .join('');
  const textKey = () => pick('a', 'bb', 'key:three', '\x01\xfe', 'k'.repeat(250));
  // Counters keep their length and get no lease: memcached keeps padding and leases as its reference counts happen to be.
  const counterKey = () => pick('n1', 'n2');
  const ttl = () => pick(0, 0, 1000, 5000, -1);
  const liveTtl = () => pick(0, 1000, 5000);
  const noreply = () => pick('', '', '', ' noreply');
  const clientFlags = () => pick(0, 0, 7, 12_345, 4_294_967_295);

  return () => {
    const isCounter = random() < 0.25;
    const key = isCounter ? counterKey() : textKey();
    const value = isCounter
      ? pick('500000', '700000')
      : pick('', 'x', 'a\r\nEND\r\nb', '\xff'.repeat(70), 'y'.repeat(5000));
    const block = `\r\n${value}\r\n`;
    const joins = isCounter ? [] : ['append', 'prepend'];
    const leasing = (flag: string) => (isCounter ? [] : [flag]);
    const mode = pick('MS', 'ME', 'MR', ...(isCounter ? [] : ['MA', 'MP']));
    const text = pick(
      () =>
        `${pick('set', 'set', 'add', 'replace', ...joins)} ${key} ${clientFlags()} ${ttl()} ${value.length}${noreply()}${block}`,
      () => `cas ${key} ${clientFlags()} ${ttl()} ${value.length} <cas>${noreply()}${block}`,
      () =>
        `${pick('get', 'gets', `gat ${liveTtl()}`, `gats ${liveTtl()}`)} ${key}${some(textKey(), counterKey(), 'none')}\r\n`,
      () => `delete ${key}${pick('', ' 0')}${noreply()}\r\n`,
      () => `touch ${key} ${ttl()}${noreply()}\r\n`,
      () => `${pick('incr', 'decr')} ${key} ${pick(0, 1, 17)}${noreply()}\r\n`,
      () =>
        `mg ${key}${some('v', 'c', 'f', 's', 't', 'k', 'q', 'Oo1', 'u', `T${liveTtl()}`, 'N3000', ...leasing('R2000'))}\r\n`,
      () => `mg ${key} v c${some('N3000', 't')}\r\n`,
      () =>
        `ms ${key} ${value.length}${some('c', 'k', 'q', 'Oo2', `T${ttl()}`, `F${clientFlags()}`, 'C<cas>', mode, ...leasing('I'))}${block}`,
      () => `md ${key}${some('k', 'q', 'Oo3', `T${liveTtl()}`, 'C<cas>', ...leasing('I'))}\r\n`,
      () =>
        `ma ${counterKey()} J500000${some('v', 'c', 't', 'k', 'q', 'Oo4', 'N3000', `T${liveTtl()}`, 'D9', 'C<cas>', pick('MI', 'MD', 'M+', 'M-'))}\r\n`,
    )();
    return { key: text.startsWith('ma') ? text.split(' ')[1] : key, text, usesLatestCas: random() < 0.6 };
  };
}
