import { once } from 'node:events';
import { connect, type Socket } from 'node:net';

const CONNECTIONS = 5000;
const DEAF_CONNECTIONS = 50;
const WRITERS = 4;
const VALUE_SIZES = [100, 1000, 10_000, 100_000];
const BATCH_BYTES = 400_000;

const store = (key: string, bytes: number) => `ms ${key} ${bytes} q\r\n${'v'.repeat(bytes)}\r\n`;

async function ask(socket: Socket, quietRequests: string) {
  socket.write(`${quietRequests}mn\r\n`, 'latin1');
  const [reply] = await once(socket, 'data');
  if (`${reply}` !== 'MN\r\n') throw new Error(`the server answered ${reply.subarray(0, 100)}`);
}

/**
 * Writes ten times the limit, in values of several sizes, while 5,000 clients are connected and 50 more have asked
 * for 5 GB each and read nothing. Every one of the 5,000 makes a request before and after.
 */
export async function overfillInACrowd(port: number, limitBytes: number) {
  const sockets: Socket[] = [];
  const open = () => sockets[sockets.push(connect(port, '127.0.0.1')) - 1];
  const greet = (socket: Socket, index: number) => ask(socket, store(`client:${index}`, 100));
  try {
    while (sockets.length < CONNECTIONS) await Promise.all(Array.from({ length: 250 }, open).map(greet));
    await ask(sockets[0], store('wanted', 100_000));
    for (let count = 0; count < DEAF_CONNECTIONS; count++) {
      const socket = open().on('error', () => {});
      await once(socket.pause(), 'connect');
      socket.write('get wanted\r\n'.repeat(50_000));
    }
    let batches = 0;
    const write = async (socket: Socket) => {
      while (batches * BATCH_BYTES < 10 * limitBytes) {
        const batch = batches++;
        const bytes = VALUE_SIZES[batch % VALUE_SIZES.length];
        const requests = Array.from({ length: BATCH_BYTES / bytes }, (_, index) => store(`${batch}:${index}`, bytes));
        await ask(socket, requests.join(''));
      }
    };
    await Promise.all(sockets.slice(0, WRITERS).map(write));
    await Promise.all(sockets.slice(0, CONNECTIONS).map(greet));
  } finally {
    for (const socket of sockets) socket.destroy();
  }
}
