import { close, fdatasync, fdatasyncSync, renameSync, statfsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { messageOf } from '../../core/errors.js';
import { createStoredFile, HEADER_BYTES, syncFolderOf } from '../../core/stored-file.js';
import { Follower } from '../journal/follower.js';
import type { Journal } from '../journal/journal.js';
import { Kind, noteOf, type Sink } from '../journal/records.js';
import { Snapshot } from '../journal/snapshot.js';
import type { PersistenceSettings } from '../journal/state.js';
import type { Runtime } from '../resp/runtime.js';
import { DATA_FORMAT } from './data-file.js';
import { writeRecord } from './log-writer.js';

export const syncInBackground = promisify(fdatasync);

/** So that the system never has much to write at once, which would hold up the log's own syncs. */
const SYNC_EVERY_BYTES = 16 * 2 ** 20;

export function draftPathOf(path: string): string {
  return `${path}.new`;
}

export function freeBytesIn(folder: string): number {
  const { bavail, bsize } = statfsSync(folder);
  return bavail * bsize;
}

/**
 * Writes a new data file beside the old one: a snapshot, then the changes since. Until one rename puts it in the old
 * one's place, the old one goes on taking every write, so a crash at any point leaves a whole file.
 */
export class Rewrite {
  readonly #runtime: Runtime;
  readonly #journal: Journal;
  readonly #settings: PersistenceSettings;
  readonly #path: string;
  #descriptor = 0;
  #bytes = HEADER_BYTES;
  #syncedBytes = 0;
  #syncing: Promise<void> | undefined;
  #failure: unknown;

  constructor(runtime: Runtime, journal: Journal, settings: PersistenceSettings, path: string) {
    this.#runtime = runtime;
    this.#journal = journal;
    this.#settings = settings;
    this.#path = path;
  }

  /** Resolves with the new file's length. The caller must close the old file, and sync the new one and the folder. */
  async run(): Promise<number> {
    const { backlog, facts } = this.#journal;
    const draft = draftPathOf(this.#path);
    await rm(draft, { force: true });
    this.#descriptor = createStoredFile(draft, DATA_FORMAT);
    const follower = backlog.lock.hold(() => new Follower(backlog, 0));
    const snapshot = new Snapshot(this.#runtime, follower, this.#append);
    try {
      await this.#repeatUntil(() => snapshot.advance());
      this.#append(noteOf(Kind.SnapshotEnd, { lineage: facts.read().lineage }));
      await this.#syncWhileFollowing(follower);
      await this.#syncWhileFollowing(follower);
      await this.#repeatUntil(() => follower.forward(this.#append) && this.#tryTakeOver(follower));
      return this.#bytes;
    } catch (error) {
      await this.#syncing;
      await rm(draft, { force: true });
      close(this.#descriptor, () => {});
      throw error;
    } finally {
      snapshot.close();
      follower.close();
    }
  }

  cancel(): void {
    this.#failure = new Error('the server is stopping');
  }

  async #repeatUntil(isDone: () => boolean): Promise<void> {
    for (; ; await nextTurn()) {
      if (this.#failure !== undefined) throw this.#failure;
      if (this.#journal.isIncomplete) throw new Error("the primary's data is being loaded");
      if (isDone()) return;
    }
  }

  readonly #append: Sink = (record) => {
    this.#bytes += writeRecord(this.#descriptor, record, this.#bytes);
    if (this.#bytes - this.#syncedBytes >= SYNC_EVERY_BYTES) this.#beginSync();
    return true;
  };

  #beginSync(): void {
    if (this.#syncing !== undefined) return;
    this.#syncedBytes = this.#bytes;
    // A snapshot that cannot fit must give way before the log runs out of room.
    if (freeBytesIn(this.#settings.folder) < this.#settings.minFreeBytes / 2) throw new Error('the disk is full');
    this.#syncing = syncInBackground(this.#descriptor)
      .catch((error) => {
        this.#failure = error;
      })
      .finally(() => {
        this.#syncing = undefined;
      });
  }

  /** The backlog is drained meanwhile, since a sync can last longer than it takes to fill. */
  async #syncWhileFollowing(follower: Follower): Promise<void> {
    const hasEnded = (sync: Promise<void> | undefined): boolean => {
      follower.forward(this.#append);
      return sync === undefined || this.#syncing !== sync;
    };
    const earlier = this.#syncing;
    await this.#pollUntil(() => hasEnded(earlier));
    this.#beginSync();
    const own = this.#syncing;
    await this.#pollUntil(() => hasEnded(own));
  }

  async #pollUntil(isDone: () => boolean): Promise<void> {
    while (!isDone()) await sleep(1);
  }

  /** With the log locked no reply can leave, so the new file has every write that has been confirmed. */
  #tryTakeOver(follower: Follower): boolean {
    const { log, backlog } = this.#journal;
    return log.lock.hold(() => {
      if (!follower.forward(this.#append)) return false;
      if (this.#settings.syncsEveryWrite) fdatasyncSync(this.#descriptor);
      renameSync(draftPathOf(this.#path), this.#path);
      log.useFile(this.#descriptor, this.#bytes);
      try {
        if (this.#settings.syncsEveryWrite) syncFolderOf(this.#path);
        backlog.lock.hold(() => {
          // While the log was abandoned, nothing kept the writers from overwriting the latest units.
          if (follower.offset < backlog.oldest) throw new Error('the log fell behind');
          log.resumeAt(follower.offset);
        });
      } catch (error) {
        log.abandonLocked(messageOf(error));
      }
      return true;
    });
  }
}
