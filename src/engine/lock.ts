import { writeSync } from 'node:fs';
import type { Arena } from './arena.js';

const enum Field {
  /** Odd while the lock is held. It ends up higher after every change. */
  Version,
  Sleepers,
  Count,
}

const enum Wait {
  /** Most holds last well under a microsecond, far less than a sleep costs. */
  Spins = 200,
  NapMs = 100,
  /** Naps are counted and not timed, so that a process that was suspended does not give up when it resumes. */
  NapsUntilAbandoned = 150,
}

const LOADS_KEEP_ORDER = process.arch === 'x64';
const fence = new Int32Array(new SharedArrayBuffer(4));

/** A mutex in shared memory whose version also lets readers go without it, and check afterwards. Not reentrant. */
export class Lock {
  readonly #words: Int32Array;
  readonly #at: number;

  constructor(arena: Arena) {
    this.#words = arena.words;
    this.#at = arena.placeWords(Field.Count);
  }

  tryAcquire(): boolean {
    return this.tryAcquireAt(this.#words[this.#at] & ~1);
  }

  /** Succeeds only if nothing has changed since this even version, so that what was read at it still holds. */
  tryAcquireAt(version: number): boolean {
    return Atomics.compareExchange(this.#words, this.#at, version, (version + 1) | 0) === version;
  }

  acquire(): void {
    while (!this.tryAcquire()) this.#awaitRelease();
  }

  release(): void {
    this.#releaseBy(1);
  }

  /** For a holder that changed nothing that readers rely on. It restores the version, so that none must read again. */
  releaseUnchanged(): void {
    this.#releaseBy(-1);
  }

  /** Starts a read without the lock. An odd version means that a writer is at work. */
  version(): number {
    return LOADS_KEEP_ORDER ? this.#words[this.#at] : Atomics.load(this.#words, this.#at);
  }

  /** Whether all that was read since `version()` belongs to one state. */
  unchangedSince(version: number): boolean {
    // On ARM, earlier loads may complete after an atomic load, but not after an atomic store that precedes it.
    if (!LOADS_KEEP_ORDER) Atomics.store(fence, 0, 0);
    return Atomics.load(this.#words, this.#at) === version;
  }

  #releaseBy(step: number): void {
    Atomics.add(this.#words, this.#at, step);
    // A sleeper that signs up after this check finds the lock free, or held by someone whose release will wake it.
    if (this.#words[this.#at + Field.Sleepers] !== 0) Atomics.notify(this.#words, this.#at);
  }

  #awaitRelease(): void {
    const held = Atomics.load(this.#words, this.#at);
    if ((held & 1) === 0) return;
    for (let spin = 0; spin < Wait.Spins; spin++) {
      if (Atomics.load(this.#words, this.#at) !== held) return;
    }
    Atomics.add(this.#words, this.#at + Field.Sleepers, 1);
    for (let naps = 0; Atomics.wait(this.#words, this.#at, held, Wait.NapMs) === 'timed-out'; naps++) {
      if (naps === Wait.NapsUntilAbandoned) endProcess();
    }
    Atomics.sub(this.#words, this.#at + Field.Sleepers, 1);
  }
}

/** The holder died in the middle of a change, so the memory cannot be trusted. `process.exit` ends only a worker. */
function endProcess(): void {
  writeSync(2, 'memlease: a thread stopped while it held a lock of the cache, so the process must end\n');
  process.kill(process.pid, 'SIGKILL');
}
