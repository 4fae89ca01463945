import { fdatasyncSync, writevSync } from 'node:fs';
import { messageOf } from '../../core/errors.js';
import type { Region } from '../../core/region.js';
import type { Backlog } from '../journal/backlog.js';
import { Mutex } from '../journal/mutex.js';
import { Kind, lengthOf, recordOf, unitOf } from '../journal/records.js';
import { type FactSheet, Gauge, type JournalMemory, LONGEST_PROBLEM, Word } from '../journal/state.js';

/** Writes all of a record and returns its length. A full disk shows as a short write, and then as an error. */
export function writeRecord(descriptor: number, record: readonly Uint8Array[], position: number): number {
  const length = lengthOf(record);
  for (let written = writevSync(descriptor, record, position); written < length; ) {
    written += writevSync(descriptor, [Buffer.concat(record).subarray(written)], position + written);
  }
  return length;
}

/**
 * One thread's handle on the log. Any thread writes all that any has added to the backlog, so the file has one order
 * and one write serves many clients. Locks are taken in the order shards, log, backlog, facts.
 */
export class LogWriter {
  readonly lock: Mutex;
  readonly #backlog: Backlog;
  readonly #facts: FactSheet;
  readonly #gauges: Float64Array;
  readonly #words: Int32Array;
  readonly #syncsEveryWrite: boolean;

  constructor({ settings, gauges, words, locks }: JournalMemory, backlog: Backlog, facts: FactSheet) {
    this.lock = new Mutex(locks.log);
    this.#backlog = backlog;
    this.#facts = facts;
    this.#gauges = gauges;
    this.#words = words;
    this.#syncsEveryWrite = settings.persistence?.syncsEveryWrite ?? false;
  }

  /** Needs no lock: a thread has taken the lock of a shard since each unit that its replies could depend on. */
  get hasUnwritten(): boolean {
    return this.#gauges[Gauge.Logged] < this.#gauges[Gauge.Head];
  }

  flush(): void {
    if (this.hasUnwritten) this.lock.hold(() => this.#writeUpTo(this.#backlog.lock.hold(() => this.#backlog.head)));
  }

  /** Adds a unit for which the backlog has no room, and which may be larger than all of it. */
  writeThrough(database: number, commands: Region, start: number, length: number): void {
    const backlog = this.#backlog;
    const addAndWrite = (): void => {
      this.#writeUpTo(backlog.head);
      backlog.add(database, commands, start, length);
      const unit = unitOf(database, commands.window(start, length));
      if (this.hasUnwritten) this.#write(recordOf(Kind.Changes, unit), backlog.head);
    };
    this.lock.hold(() => backlog.lock.hold(addAndWrite));
  }

  /** Adds a record that is not a change. */
  addNote(record: readonly Uint8Array[]): void {
    this.lock.hold(() => {
      if (this.#words[Word.IsLogBehind] === 0) this.#write(record, this.#gauges[Gauge.Logged]);
    });
  }

  /** It needs `lock`. */
  useFile(descriptor: number, fileBytes: number): void {
    this.#words[Word.Descriptor] = descriptor;
    this.#gauges[Gauge.FileBytes] = fileBytes;
  }

  /** The file has every unit before `offset`. It needs `lock`. */
  resumeAt(offset: number): void {
    this.#gauges[Gauge.Logged] = offset;
    Atomics.store(this.#words, Word.IsLogBehind, 0);
    this.#facts.update({ logProblem: '' });
  }

  /** Adds no more to this file. Writes are refused until a snapshot has replaced it. */
  abandon(problem: string): void {
    this.lock.hold(() => this.abandonLocked(problem));
  }

  abandonLocked(problem: string): void {
    if (this.#words[Word.Descriptor] === 0) return;
    // In this order, so that whoever finds nothing left to write also finds that it was not written.
    Atomics.store(this.#words, Word.IsLogBehind, 1);
    Atomics.add(this.#words, Word.LogLapses, 1);
    this.#gauges[Gauge.Logged] = Number.POSITIVE_INFINITY;
    this.#facts.update({ logProblem: problem.slice(0, LONGEST_PROBLEM) });
  }

  #writeUpTo(head: number): void {
    const logged = this.#gauges[Gauge.Logged];
    if (logged < head) this.#write(recordOf(Kind.Changes, this.#backlog.between(logged, head)), head);
  }

  /** A failed sync cannot be tried again, since the system may have dropped the pages and would then report success. */
  #write(record: readonly Uint8Array[], offset: number): void {
    const gauges = this.#gauges;
    const descriptor = this.#words[Word.Descriptor];
    try {
      gauges[Gauge.FileBytes] += writeRecord(descriptor, record, gauges[Gauge.FileBytes]);
      if (this.#syncsEveryWrite) fdatasyncSync(descriptor);
      gauges[Gauge.Logged] = offset;
    } catch (error) {
      this.abandonLocked(messageOf(error));
    }
  }
}
