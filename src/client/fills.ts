import { groupBy } from '../core/group.js';
import { InFlight } from '../core/in-flight.js';
import { TickBatch } from '../core/tick-batch.js';
import type { Server } from '../routing/server.js';
import type { Fill, Lease, Store } from '../stores/store.js';
import type { Miss } from './miss.js';
import type { Runtime } from './runtime.js';
import type { TokenPlace, TokenTaker } from './tokens.js';

/** A connection that is too far behind refuses calls, which marks its server down. So fills this large take turns. */
const LARGE_BYTES = 2 ** 20;
const BYTES_PER_TURN = 16 * 2 ** 20;
/** What a fill's command adds to its record, roughly. */
const COMMAND_BYTES = 256;

export interface Replacement {
  readonly key: string;
  readonly replaces: number;
  readonly record: Buffer;
  readonly ttlMs: number;
}

/** Swaps each record for another if it is still in place: no invalidation has come since it was read. */
export async function replaceRecords(store: Store, swaps: readonly Replacement[], leaseMs: number): Promise<boolean[]> {
  const leases = await store.acquire(swaps, leaseMs);
  const fills = swaps.flatMap(({ record, ttlMs }, index): Fill[] => {
    const lease = leases[index];
    return typeof lease === 'object' ? [{ lease, record, ttlMs }] : [];
  });
  const stored = fills.length > 0 ? await store.fill(fills) : [];
  let next = 0;
  return leases.map((lease) => typeof lease === 'object' && stored[next++]);
}

export interface Ending {
  readonly miss: Miss;
  readonly lease: Lease;
  /** Undefined gives the lease up. */
  readonly record: Buffer | undefined;
  readonly ttlMs: number;
  stored: boolean;
}

/**
 * Ends leases, one batch per server and tick. A fill goes to the server that granted its lease or nowhere, and is
 * never sent twice: the caller has its value either way, and a lease that is not ended runs out.
 */
export class Fills {
  readonly #tokens: TokenTaker;
  readonly #leaseMs: number;
  readonly #batch: TickBatch<Ending, unknown>;
  readonly #inFlight = new InFlight();
  readonly #lastTurn = new Map<Server, Promise<unknown>>();

  constructor({ clock, settings, tokens }: Runtime) {
    this.#tokens = tokens;
    this.#leaseMs = settings.leaseMs;
    this.#batch = new TickBatch(clock, (endings) => {
      const byServer = groupBy(endings, ({ miss }) => miss.server as Server);
      return Promise.allSettled(Array.from(byServer, ([server, group]) => this.#sendPaced(server, group)));
    });
  }

  /** Resolves once each ending's `stored` is known. */
  async end(endings: readonly (Ending | undefined)[]): Promise<void> {
    const leased = endings.filter((ending) => ending !== undefined);
    if (leased.length > 0) await this.#inFlight.track(this.#batch.add(leased));
  }

  release(misses: readonly Miss[]): Promise<void> {
    return this.end(misses.map((miss) => endingOf(miss)));
  }

  /** Keeps tokens for as long as the entry that lists them. If it fails, the entry only ends early. */
  extend(places: readonly TokenPlace[], ttlMs: number): void {
    this.#inFlight.track(this.#tokens.take(places, ttlMs));
  }

  settled(): Promise<void> {
    return this.#inFlight.settled();
  }

  #sendPaced(server: Server, endings: Ending[]): Promise<unknown> {
    const send = (part: Ending[]): Promise<void> => server.call((store) => this.#send(store, part));
    if (endings.reduce((sum, ending) => sum + bytesOf(ending), 0) < LARGE_BYTES) return send(endings);
    let turn = this.#lastTurn.get(server) ?? Promise.resolve();
    for (const part of inTurns(endings)) turn = turn.then(() => send(part)).catch(() => {});
    this.#lastTurn.set(server, turn);
    return turn;
  }

  async #send(store: Store, endings: Ending[]): Promise<void> {
    const releases = endings.filter(({ record }) => !record);
    const fills = endings.filter(({ record, miss }) => record && !miss.refreshes);
    const refreshes = endings.filter(({ record, miss }) => record && miss.refreshes);
    await Promise.all([
      releases.length > 0 && store.release(releases.map(({ lease }) => lease)),
      fills.length > 0 && noteStored(fills, store.fill(fills as Fill[])),
      // The refresh lease is left to run out, so a reader that still holds the old record cannot refresh it again.
      refreshes.length > 0 && noteStored(refreshes, replaceRecords(store, refreshes.map(replacementOf), this.#leaseMs)),
    ]);
  }
}

function bytesOf({ record }: Ending): number {
  return COMMAND_BYTES + (record?.length ?? 0);
}

function inTurns(endings: readonly Ending[]): Ending[][] {
  const turns: Ending[][] = [];
  let bytes = Number.POSITIVE_INFINITY;
  for (const ending of endings) {
    bytes += bytesOf(ending);
    if (bytes > BYTES_PER_TURN) {
      turns.push([]);
      bytes = bytesOf(ending);
    }
    turns[turns.length - 1].push(ending);
  }
  return turns;
}

/** Takes the lease from the miss, so that it is ended once. */
export function endingOf(miss: Miss, record?: Buffer, ttlMs = 0): Ending | undefined {
  const { lease } = miss;
  miss.lease = undefined;
  return lease && { miss, lease, record, ttlMs, stored: false };
}

function replacementOf({ miss, record, ttlMs }: Ending): Replacement {
  return { key: miss.first.storedKey, replaces: miss.previous?.nonce as number, record: record as Buffer, ttlMs };
}

async function noteStored(endings: Ending[], results: Promise<boolean[]>): Promise<void> {
  for (const [index, stored] of (await results).entries()) endings[index].stored = stored;
}
