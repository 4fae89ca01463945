import { once } from 'node:events';
import { connect, type Socket } from 'node:net';

export interface Entry {
  readonly key: string;
  readonly valueBytes: number;
  readonly ttl?: number;
}

/** Gets that count as reads, but bring back no value. */
export function getsOf(entries: readonly Entry[]): string {
  return entries.map(({ key }) => `mg ${key} s\r\n`).join('');
}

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

  /** Takes what `getsOf` gave, and says of each key whether it is there. */
  async hits(gets: string): Promise<boolean[]> {
    const replies = (await this.ask(gets)).split('\r\n').slice(0, -1);
    return replies.map((reply) => reply !== 'EN');
  }

  /** Returns how many of the sets failed. */
  async store(entries: readonly Entry[]): Promise<number> {
    const sets = entries.map(
      ({ key, valueBytes, ttl = 0 }) => `ms ${key} ${valueBytes} q T${ttl}\r\n${'v'.repeat(valueBytes)}\r\n`,
    );
    return (await this.ask(sets.join(''))).split('\r\n').length - 1;
  }

  async stat(name: string): Promise<number> {
    return Number(new RegExp(`STAT ${name} (\\d+)`).exec(await this.ask('stats\r\n'))?.[1]);
  }

  close(): void {
    this.#socket.destroy();
  }
}
