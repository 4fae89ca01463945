import type { Socket } from 'node:net';
import { Region } from '../core/region.js';
import { Engine } from '../engine/engine.js';
import { Sweeper } from '../engine/sweeper.js';
import { Topic, TopicId } from '../engine/topic.js';
import { Output } from '../protocol/output.js';
import { BUDGET_LIMITS, BufferBudget } from '../transport/inbound/budget.js';
import { BufferPool } from '../transport/inbound/buffers.js';
import { Connection, type ConnectionHost, Traffic } from '../transport/inbound/connection.js';
import { Listener } from '../transport/inbound/listener.js';
import type { Peer, Session } from '../transport/inbound/session.js';
import { Counter, Counters } from './counters.js';
import { TextService } from './memcached/text-service.js';
import { TextSession } from './memcached/text-session.js';
import type { SharedState } from './settings.js';

/** A thread accepts while it has at most this many times the connections of the least loaded one. */
const CONNECTION_SLACK = 1.125;

/** One of a server's threads, the main one included: its handle on the engine, its listeners and its connections. */
export class ServerThread implements ConnectionHost {
  readonly output = new Output();
  readonly pool = new BufferPool();
  readonly budget = new BufferBudget(BUDGET_LIMITS);
  readonly counters: Counters;
  readonly #input = Region.allocate(Traffic.ReadBytes);
  readonly #text: TextService;
  readonly #sweeper: Sweeper;
  readonly #loadChanges: Topic<null>;
  readonly #listeners: Listener[] = [];
  readonly #sockets = new Set<Socket>();
  #isStopping = false;

  constructor(shared: SharedState, number: number) {
    const engine = new Engine(shared.memory);
    this.counters = new Counters(shared.counters, number);
    this.#text = new TextService(shared, engine, this.counters, this.output);
    this.#sweeper = new Sweeper(engine);
    this.#loadChanges = new Topic(shared.memory, TopicId.Connections);
    this.#loadChanges.subscribe(() => this.#takeTurn());
  }

  async listen(socket: { readonly fd: number }): Promise<void> {
    const openSession = (peer: Peer): Session => new TextSession(this.#text, peer);
    const listener = await Listener.open(socket, this.#input.bytes, (accepted, descriptor) => {
      const connection = new Connection(accepted, descriptor, this, openSession);
      this.#track(accepted);
      return (length) => connection.receive(this.#input, length);
    });
    this.#listeners.push(listener);
    this.#takeTurn();
  }

  countRead(bytes: number): void {
    this.counters.add(Counter.BytesRead, bytes);
  }

  countWritten(bytes: number): void {
    this.counters.add(Counter.BytesWritten, bytes);
  }

  countDropped(): void {
    this.counters.add(Counter.DroppedConnections);
  }

  /** Stops accepting and closes every connection. Replies that the kernel has taken are still delivered. */
  stop(): void {
    this.#isStopping = true;
    this.#takeTurn();
    this.#sweeper.stop();
    for (const socket of this.#sockets) socket.destroy();
  }

  #track(socket: Socket): void {
    this.#sockets.add(socket);
    this.counters.add(Counter.Connections);
    this.#countOpen(1);
    socket.on('close', () => {
      this.#sockets.delete(socket);
      this.#countOpen(-1);
    });
  }

  #countOpen(change: number): void {
    this.counters.add(Counter.OpenConnections, change);
    this.#loadChanges.publish(null);
  }

  /** Every thread looks again after every change, so the least loaded one always ends up accepting. */
  #takeTurn(): void {
    const least = Math.min(...this.counters.byThread(Counter.OpenConnections));
    const hasTurn = this.counters.own(Counter.OpenConnections) <= least * CONNECTION_SLACK;
    for (const listener of this.#listeners) listener.setAccepting(hasTurn && !this.#isStopping);
  }
}
