import type { Region } from '../../core/region.js';
import type { EngineMemory } from '../../engine/memory.js';
import { LogWriter } from '../persistence/log-writer.js';
import type { Client } from '../resp/client.js';
import { Flag } from '../resp/command.js';
import type { UnitTaker } from '../resp/effects.js';
import { Backlog } from './backlog.js';
import { FactSheet, type JournalMemory, Word } from './state.js';

const enum Refusal {
  Loading = "LOADING the replica is loading its primary's data",
  ReadOnly = "READONLY You can't write against a read only replica.",
  DiskLow = 'MISCONF writes are refused, since the disk of the data folder is full',
  LogBehind = 'MISCONF writes are refused until the data folder can be written again; see INFO persistence',
}

/** Where one thread's writes go once they are applied: to the backlog, and from there to the log and the replicas. */
export class Journal implements UnitTaker {
  readonly memory: JournalMemory;
  readonly facts: FactSheet;
  readonly backlog: Backlog;
  readonly log: LogWriter;
  readonly #words: Int32Array;
  /** Clients whose replies wait for the end of this turn of the event loop, and how to let them go. */
  #held = new Map<Client, () => void>();

  constructor(memory: JournalMemory, engine: EngineMemory) {
    this.memory = memory;
    this.facts = new FactSheet(memory);
    this.backlog = new Backlog(memory, engine);
    this.log = new LogWriter(memory, this.backlog, this.facts);
    this.#words = memory.words;
  }

  get isFollowing(): boolean {
    return this.#words[Word.IsFollowing] !== 0;
  }

  get isIncomplete(): boolean {
    return this.#words[Word.IsIncomplete] !== 0;
  }

  /** Why the log takes no writes, or ''. */
  get writeProblem(): string {
    return this.#words[Word.IsDiskLow] === 0 ? this.facts.read().logProblem : 'the disk is full';
  }

  /** Why a client may not run commands with these flags. Their shards must be locked. */
  refusal(client: Client, flags: number): string | undefined {
    const words = this.#words;
    if ((flags & Flag.Writes) === 0) return this.isIncomplete && flags & Flag.Reads ? Refusal.Loading : undefined;
    if (this.isFollowing) return Refusal.ReadOnly;
    if (words[Word.IsDiskLow] !== 0) return Refusal.DiskLow;
    const lapses = Atomics.load(words, Word.LogLapses);
    if (words[Word.IsLogBehind] !== 0) return Refusal.LogBehind;
    if (client.logLapses < 0) client.logLapses = lapses;
    return undefined;
  }

  /** Takes one unit of `Effects`, with the shards of its keys locked. A replica's own evictions are its own affair. */
  record(database: number, commands: Region, length: number): void {
    if (!this.isFollowing) this.add(database, commands, 0, length);
  }

  /** Stands for a unit that was too large to be described. Only a snapshot can carry its change. */
  recordLoss(): void {
    const { log, backlog } = this;
    // In one hold: a snapshot that took over between the two would resume the log, and go on without the change.
    log.lock.hold(() => {
      log.abandonLocked('one write changed more than 1 GiB');
      backlog.lock.hold(() => backlog.restartAt(backlog.head + 1));
    });
  }

  add(database: number, commands: Region, start: number, length: number): void {
    const { backlog } = this;
    backlog.lock.acquire();
    const hasRoom = backlog.hasRoomFor(length);
    if (hasRoom) backlog.add(database, commands, start, length);
    backlog.lock.release();
    if (!hasRoom) this.log.writeThrough(database, commands, start, length);
  }

  /**
   * The client's replies are about to leave, and no lock is held. They must not get ahead of the log, even for a read,
   * which may have seen another client's write. All that wait in one turn share one write and one sync.
   */
  beforeReplies(client: Client): void {
    if (this.#held.has(client)) return;
    if (!this.log.hasUnwritten) this.#confirm(client);
    else if (client.peer !== undefined) {
      if (this.#held.size === 0) setImmediate(() => this.#commit());
      this.#held.set(client, client.peer.hold());
    }
  }

  #commit(): void {
    const held = this.#held;
    this.#held = new Map();
    this.log.flush();
    for (const client of held.keys()) this.#confirm(client);
    for (const release of held.values()) release();
  }

  /** A write that is applied but not logged can be neither confirmed nor refused, so its client gets no reply. */
  #confirm(client: Client): void {
    if (client.logLapses >= 0 && client.logLapses !== Atomics.load(this.#words, Word.LogLapses)) client.peer?.abort();
    client.logLapses = -1;
  }
}
