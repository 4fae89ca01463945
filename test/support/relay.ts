import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { eventually } from './processes.js';

export type Direction = 'requests' | 'replies';
export type Relay = Awaited<ReturnType<typeof startRelay>>;

/** A loopback TCP relay to `targetPort` that a test can make misbehave. */
export async function startRelay(targetPort: number, scheme = 'memcached', listen = { host: '127.0.0.1', port: 0 }) {
  const sockets = new Set<Socket>();
  const swallowed = new WeakSet<Socket>();
  const holding = { requests: false, replies: false };
  const held = { requests: [] as Chunk[], replies: [] as Chunk[] };
  const chunks = { requests: [] as Buffer[], replies: [] as Buffer[] };
  let isBlackhole = false;
  let connections = 0;

  /** No bytes stands for the end of the stream. */
  type Chunk = { to: Socket; bytes?: Buffer };
  const deliver = ({ to, bytes }: Chunk) => (bytes ? to.write(bytes) : to.end());

  function forward(from: Socket, to: Socket, direction: Direction) {
    sockets.add(from.setNoDelay(true));
    if (isBlackhole) swallowed.add(from);
    const pass = (bytes?: Buffer) => {
      if (swallowed.has(from)) return;
      if (holding[direction]) held[direction].push({ to, bytes });
      else deliver({ to, bytes });
    };
    from.on('data', (bytes) => {
      if (relay.recording) {
        chunks[direction].push(bytes);
        relay.order.push(direction);
      }
      pass(bytes);
    });
    from.on('error', () => {});
    from.on('close', () => {
      sockets.delete(from);
      pass();
    });
  }

  const server = createServer((client) => {
    connections++;
    if (relay.refusing) return void client.destroy();
    const upstream = connect(relay.targetPort, '127.0.0.1');
    forward(client, upstream, 'requests');
    forward(upstream, client, 'replies');
  }).listen(listen);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  const heldBytes = (direction: Direction) => Buffer.concat(held[direction].flatMap(({ bytes }) => bytes ?? []));

  const relay = {
    port,
    url: `${scheme}://${listen.host}:${port}`,
    /** Where new connections go. */
    targetPort,
    /** Set it to close new connections at once. */
    refusing: false,
    /** Set it to keep what arrives in `chunks`. */
    recording: false,
    chunks,
    /** Which way each recorded chunk went. */
    order: [] as Direction[],
    /** How many connections have been accepted. */
    connections: () => connections,
    /** Keeps bytes back, in order, until `release`. */
    hold(direction: Direction = 'replies') {
      holding[direction] = true;
    },
    /** Resolves once the held bytes contain `text`, or with none given, once any are held. */
    whenHeld(direction: Direction = 'replies', text = '') {
      const isHeld = () => heldBytes(direction).length > 0 && heldBytes(direction).includes(text, 0, 'latin1');
      return eventually(isHeld, `held ${direction}`);
    },
    /** Delivers the first `count` held bytes, and goes on holding. */
    trickle(direction: Direction, count: number) {
      for (let left = count; left > 0 && held[direction].length > 0; ) {
        const { to, bytes } = held[direction].shift() as Chunk;
        deliver({ to, bytes: bytes?.subarray(0, left) });
        if (bytes && bytes.length > left) held[direction].unshift({ to, bytes: bytes.subarray(left) });
        left -= bytes?.length ?? 0;
      }
    },
    /** Delivers what was held, and lets new connections through after a `blackhole`. */
    release() {
      isBlackhole = false;
      for (const direction of ['requests', 'replies'] as const) {
        holding[direction] = false;
        for (const chunk of held[direction].splice(0)) deliver(chunk);
      }
    },
    /** Drops every byte and closes nothing. The connections that it touches stay dead after `release`. */
    blackhole() {
      isBlackhole = true;
      for (const socket of sockets) swallowed.add(socket);
    },
    /** Closes every connection and drops what was held. New connections are accepted. */
    cut() {
      held.requests.length = 0;
      held.replies.length = 0;
      for (const socket of sockets) socket.destroy();
    },
    async stop() {
      relay.cut();
      await once(server.close(), 'close');
    },
  };
  return relay;
}
