import { readSync, writeSync } from 'node:fs';
import type { Socket } from 'node:net';
import { copyBytes, Region } from '../../core/region.js';
import type { Output } from '../../protocol/output.js';
import { Backlog } from './backlog.js';
import type { BufferBudget, Holder } from './budget.js';
import type { BufferPool } from './buffers.js';
import type { Peer, Session, SocketPeer } from './session.js';

export const enum Traffic {
  ReadBytes = 128 * 1024,
  /** Replies are sent once per read, or when this much has gathered. */
  SendBytes = 128 * 1024,
  /** After so many sends in a row, other connections get a turn. */
  SendsPerTurn = 8,
  MaxUnreadPushBytes = 4 * 1024 * 1024,
}

/** Why a connection is not being served. */
const enum Stall {
  None = 0,
  Writing = 1 << 0,
  Yielded = 1 << 1,
  Deferred = 1 << 2,
  AwaitingRoom = 1 << 3,
  Ended = 1 << 4,
  Held = 1 << 5,
}

/** What the connections of one thread share. */
export interface ConnectionHost {
  readonly output: Output;
  readonly pool: BufferPool;
  readonly budget: BufferBudget;
  countRead(bytes: number): void;
  countWritten(bytes: number): void;
  countDropped(): void;
}

/**
 * Carries bytes between a socket and a session of any protocol. It reads into and writes from its thread's buffers,
 * and holds its own only for what is left over. While it is stalled it takes in one more read at most.
 */
export class Connection implements SocketPeer, Holder {
  readonly #socket: Socket;
  /** For writing past the stream layer, or -1 where that cannot be done, as under TLS. */
  readonly #descriptor: number;
  readonly #host: ConnectionHost;
  readonly #session: Session;
  readonly #backlog: Backlog;
  #stalls: number = Stall.None;
  /** Replies that may not leave yet. */
  #held: Backlog | undefined;
  #bytesToSkip = 0;
  #unsentBytes = 0;
  #sendsThisTurn = 0;
  #isInputOver = false;
  #isInBudget = false;

  constructor(socket: Socket, descriptor: number, host: ConnectionHost, openSession: (peer: Peer) => Session) {
    this.#socket = socket;
    this.#descriptor = descriptor;
    this.#host = host;
    this.#backlog = new Backlog(host.pool);
    this.#session = openSession(this);
    socket.on('error', () => this.abort());
    socket.on('close', () => this.#closed());
    socket.on('end', () => {
      this.#isInputOver = true;
      this.#session.inputEnded?.();
      this.#settle();
    });
  }

  get addresses(): SocketPeer['addresses'] {
    const { localAddress, localPort, remoteAddress, remotePort } = this.#socket;
    return { local: `${localAddress}:${localPort}`, remote: `${remoteAddress}:${remotePort}` };
  }

  /** Takes `input[0, length)`, which is overwritten after this call. */
  receive(input: Region, length: number): void {
    this.#host.countRead(length);
    let start = Math.min(this.#bytesToSkip, length);
    this.#bytesToSkip -= start;
    if (this.#backlog.length === 0 && this.#stalls === Stall.None) {
      start = this.#serve(input, start, length);
      if (start < length) this.#backlog.append(input, start, length - start);
      else if (this.#stalls === Stall.None) return;
    } else {
      this.#backlog.append(input, start, length - start, this.#session.bytesWanted);
      if (length === Traffic.ReadBytes) this.#readRestOfRequest();
      this.#serveBacklog();
    }
    this.#settle();
  }

  mayContinue(): boolean {
    if (this.#host.output.length >= Traffic.SendBytes) {
      this.#flush();
      if (++this.#sendsThisTurn === Traffic.SendsPerTurn) {
        this.#stalls |= Stall.Yielded;
        setImmediate(() => this.#resume(Stall.Yielded));
      }
    }
    return this.#stalls === Stall.None;
  }

  defer(): (reply: Buffer) => void {
    this.#stalls |= Stall.Deferred;
    return (reply) => {
      this.#send(new Region(reply), reply.length);
      this.#resume(Stall.Deferred);
    };
  }

  pause(): () => void {
    this.#stalls |= Stall.Deferred;
    return () => this.#resume(Stall.Deferred);
  }

  async stream(pieces: Iterable<string> | AsyncIterable<string>): Promise<void> {
    this.#stalls |= Stall.Deferred;
    for await (const piece of pieces) {
      this.push(Buffer.from(piece, 'latin1'));
      await new Promise((sent) => this.#socket.write('', () => setImmediate(sent)));
      if (this.#socket.destroyed) return;
    }
    this.#resume(Stall.Deferred);
  }

  get unsentBytes(): number {
    return this.#unsentBytes + (this.#held?.length ?? 0);
  }

  get isClosed(): boolean {
    return this.#socket.destroyed;
  }

  hold(): () => void {
    const held = new Backlog(this.#host.pool);
    this.#held = held;
    this.#stalls |= Stall.Held;
    return () => {
      this.#held = undefined;
      if (held.region !== undefined) this.#send(held.region, held.end);
      held.clear();
      this.#resume(Stall.Held);
    };
  }

  flush(): void {
    this.#flush();
    this.#settle();
  }

  push(bytes: Buffer, maxUnreadBytes: number = Traffic.MaxUnreadPushBytes): void {
    if (this.#unsentBytes > maxUnreadBytes) this.drop();
    else if ((this.#stalls & Stall.Ended) === 0) this.#send(new Region(bytes), bytes.length);
    this.#settle();
  }

  end(): void {
    this.#stalls |= Stall.Ended;
  }

  admit(): void {
    // Not at once: another connection is being served, with the buffers that this one would use.
    setImmediate(() => this.#resume(Stall.AwaitingRoom));
  }

  drop(): void {
    if (!this.#socket.destroyed) this.#host.countDropped();
    this.abort();
  }

  #serve(input: Region, start: number, end: number): number {
    this.#sendsThisTurn = 0;
    const stop = this.#session.serve(input, start, end);
    this.#flush();
    if (stop <= end) return stop;
    this.#bytesToSkip = stop - end;
    return end;
  }

  /** After a read that filled the thread's buffer, more has most likely arrived. Taking it here spares it a copy. */
  #readRestOfRequest(): void {
    const backlog = this.#backlog;
    const { region, end } = backlog;
    if (region === undefined || this.#descriptor < 0 || this.#stalls !== Stall.None) return;
    const wanted = Math.min(this.#session.bytesWanted - backlog.length, region.bytes.length - end);
    if (wanted <= 0) return;
    try {
      const length = readSync(this.#descriptor, region.bytes, end, wanted, null);
      backlog.end += length;
      this.#host.countRead(length);
    } catch {
      // The socket is empty or broken. The stream waits for the one, and finds the other ended.
    }
  }

  #serveBacklog(): void {
    const backlog = this.#backlog;
    const { region, start, end } = backlog;
    // 'close' comes a turn after `destroy`, and by then a server that stops may have begun to save the cache.
    if (region === undefined || this.#stalls !== Stall.None || this.#socket.destroyed) return;
    backlog.start = this.#serve(region, start, end);
    if (backlog.start === start || backlog.length > Traffic.ReadBytes) return;
    backlog.shrink();
    this.#host.budget.leave(this);
  }

  #resume(stall: Stall): void {
    this.#stalls &= ~stall;
    this.#serveBacklog();
    this.#settle();
  }

  /** Brings the socket and the budget in line with what is left to serve and to send. */
  #settle(): void {
    const socket = this.#socket;
    if (socket.destroyed) return;
    const { budget } = this.#host;
    if (this.#stalls === Stall.None && this.#backlog.length > 0) {
      const wanted = this.#session.bytesWanted;
      if (wanted > Traffic.ReadBytes && !budget.enter(this, wanted)) this.#stalls |= Stall.AwaitingRoom;
    }
    if (this.#stalls === Stall.None && this.#isInputOver) this.end();
    const held = this.#backlog.length + this.#unsentBytes;
    if (held > 0 || this.#isInBudget) budget.hold(this, held);
    this.#isInBudget = held > 0;
    // A client that waits for a deferred reply is still read for a while, or its leaving would go unnoticed.
    const mayHold = this.#stalls === Stall.Deferred ? Traffic.ReadBytes : 0;
    if (this.#stalls === Stall.Ended && !this.#session.owesReplies) socket.destroy();
    else if (this.#stalls !== Stall.None && this.#backlog.length > mayHold) socket.pause();
    else if (socket.isPaused()) socket.resume();
  }

  #flush(): void {
    const { output } = this.#host;
    if (output.length === 0) return;
    this.#send(output.region, output.length);
    output.clear();
  }

  /** What the kernel does not take at once is copied, so `source` is free again afterwards. */
  #send(source: Region, length: number): void {
    if (this.#socket.destroyed) return;
    if (this.#held !== undefined) {
      this.#held.append(source, 0, length);
      return;
    }
    const { pool } = this.#host;
    this.#host.countWritten(length);
    const sent = this.#unsentBytes === 0 && this.#descriptor >= 0 ? this.#writeNow(source, length) : 0;
    const rest = length - sent;
    if (rest === 0) return;
    const copy = pool.take(rest);
    copyBytes(source, sent, copy, 0, rest);
    this.#unsentBytes += rest;
    this.#stalls |= Stall.Writing;
    this.#socket.write(copy.bytes.subarray(0, rest), () => {
      pool.give(copy);
      this.#unsentBytes -= rest;
      if (this.#unsentBytes === 0) this.#resume(Stall.Writing);
    });
  }

  #writeNow(source: Region, length: number): number {
    try {
      return writeSync(this.#descriptor, source.bytes, 0, length);
    } catch {
      // The socket is full or broken. The stream waits for the one, and reports the other.
      return 0;
    }
  }

  abort(): void {
    this.end();
    this.#socket.destroy();
    this.#host.budget.hold(this, 0);
    this.#host.budget.leave(this);
  }

  #closed(): void {
    this.abort();
    this.#backlog.clear();
    this.#session.closed();
  }
}
