import { once } from 'node:events';
import { connect, type Socket } from 'node:net';

/** Sends batches of quiet meta commands, and waits for the no-op behind each. */
export class BatchClient {
  readonly #socket: Socket;
  #received = '';
  #resolve: (replies: string) => void = () => {};

  private constructor(socket: Socket) {
    this.#socket = socket;
    socket.setEncoding('latin1').on('data', (text: string) => {
      this.#received += text;
      if (!this.#received.endsWith('MN\r\n')) return;
      this.#resolve(this.#received.slice(0, -4));
      this.#received = '';
    });
  }

  static async open(port: number): Promise<BatchClient> {
    const socket = connect({ port, host: '127.0.0.1', noDelay: true });
    await once(socket, 'connect');
    return new BatchClient(socket);
  }

  ask(requests: string): Promise<string> {
    this.#socket.write(`${requests}mn\r\n`, 'latin1');
    return new Promise((resolve) => {
      this.#resolve = resolve;
    });
  }

  /** For each key, whether it is there. Asking counts as a read. */
  async hits(keys: readonly string[]): Promise<boolean[]> {
    const replies = await this.ask(keys.map((key) => `mg ${key} s\r\n`).join(''));
    return replies.split('\r\n', keys.length).map((reply) => reply !== 'EN');
  }

  /** Returns how many of the sets failed. */
  async store(entries: readonly [key: string, valueBytes: number, ttl?: number][]): Promise<number> {
    const sets = entries.map(([key, bytes, ttl = 0]) => `ms ${key} ${bytes} q T${ttl}\r\n${'v'.repeat(bytes)}\r\n`);
    return (await this.ask(sets.join(''))).split('\r\n').length - 1;
  }

  async stat(name: string): Promise<number> {
    return Number(new RegExp(`STAT ${name} (\\d+)`).exec(await this.ask('stats\r\n'))?.[1]);
  }

  close(): void {
    this.#socket.destroy();
  }
}
