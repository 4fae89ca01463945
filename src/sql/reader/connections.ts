import type { Namespace, Planner } from '../analysis/planner.js';
import { digest } from '../bulletin.js';
import { Catalog } from '../catalog.js';
import type { Driver } from './driver.js';
import type { Edition, Feed } from './feed.js';
import { ANY_TABLE } from './own-writes.js';

const MAX_SHARED_SESSIONS = 1000;
const NOTHING_KNOWN: Namespace = {
  catalog: new Catalog({ database: '', relations: [], pureFunctions: [], userCode: [] }),
  searchPath: [],
};

/** A connection's state under one edition. Connections that are alike share one, and so share its plans. */
export interface Session extends Namespace {
  edition: Edition;
  server: string;
  /** A digest of the server, the role and the settings. */
  identity: string;
  refusal: string | undefined;
}

class State {
  /** The last one read. It is out of date when its edition is. */
  session: Session | undefined;
  /** Counts statements that may have altered the session. */
  alterations = 0;
  /** The tables written since the connection was last at rest. */
  readonly written = new Set<string>();
  /** A statement in flight may commit and leave a transaction open, as COMMIT AND CHAIN does. */
  mayCommit = false;
}

/** Watches every statement on a pool's connections, whether or not it came through the wrapper. */
export class Connections<Connection> {
  /** The one that was last checked out, whose driver settings parse results that no connection fetched. */
  sample: Connection | undefined;
  readonly #driver: Driver<Connection>;
  readonly #planner: Planner;
  readonly #feed: Feed;
  readonly #onCommit: (tables: Set<string>) => void;
  readonly #states = new Map<Connection, State>();
  readonly #sessions = new Map<string, Session>();
  /** For each connection whose SELECT is waiting on the cache, how to send it to the database instead. */
  readonly #waiting = new Map<Connection, () => void>();
  /** Those that may differ from a new connection. */
  readonly #odd = new Set<Connection>();
  /** The session of a new connection. */
  #usual: Session | undefined;

  constructor(driver: Driver<Connection>, planner: Planner, feed: Feed, onCommit: (tables: Set<string>) => void) {
    this.#driver = driver;
    this.#planner = planner;
    this.#feed = feed;
    this.#onCommit = onCommit;
  }

  /** Says whether the connection is new to us. */
  acquired(connection: Connection): boolean {
    this.sample = connection;
    if (this.#states.has(connection)) return false;
    this.#states.set(connection, new State());
    return true;
  }

  /** Before a statement is sent. Without its text, it may do anything. */
  sending(connection: Connection, text: string | undefined): void {
    this.overtake(connection);
    const state = this.#states.get(connection);
    if (!state) return;
    const query = text === undefined ? undefined : this.#planner.parse(text);
    const writes = query ? this.#planner.plan(query, this.#namespaceOf(connection, state)).writes : 'anything';
    state.mayCommit ||= writes === 'anything' || query?.statement.kind === 'control';
    if (writes === 'anything') {
      state.written.add(ANY_TABLE);
      this.#alter(connection, state);
    } else {
      for (const { id } of writes) state.written.add(id);
    }
  }

  /** After a statement has ended, and before its caller hears of it. */
  finished(connection: Connection, inTransaction: boolean): void {
    const state = this.#states.get(connection);
    if (state?.written.size && (!inTransaction || state.mayCommit)) this.#onCommit(state.written);
  }

  /** When no statement is left in flight. */
  drained(connection: Connection, inTransaction: boolean): void {
    const state = this.#states.get(connection);
    if (!state) return;
    state.mayCommit = false;
    if (inTransaction || state.written.size === 0) return;
    // The end of a transaction undoes SET LOCAL, and a rollback undoes SET.
    if (state.written.has(ANY_TABLE)) this.#alter(connection, state);
    state.written.clear();
  }

  released(connection: Connection, inTransaction: boolean): void {
    this.overtake(connection);
    const state = this.#states.get(connection);
    if (state && inTransaction) this.#alter(connection, state);
  }

  closed(connection: Connection): void {
    // A commit may have landed though its answer did not.
    this.finished(connection, false);
    this.#states.delete(connection);
    this.#odd.delete(connection);
  }

  /**
   * Statements on one connection run in the order they were made. So when another arrives while a SELECT waits on the
   * cache, `sendDirectly` is called first. The function returned ends the wait, and says whether it was in time.
   */
  hold(connection: Connection, sendDirectly: () => void): () => boolean {
    this.#waiting.set(connection, sendDirectly);
    return () => this.#waiting.get(connection) === sendDirectly && this.#waiting.delete(connection);
  }

  isWaiting(connection: Connection): boolean {
    return this.#waiting.has(connection);
  }

  overtake(connection: Connection): void {
    const sendDirectly = this.#waiting.get(connection);
    this.#waiting.delete(connection);
    sendDirectly?.();
  }

  overtakeAll(): void {
    for (const connection of this.#waiting.keys()) this.overtake(connection);
  }

  /** The session that any of the pool's connections would have, when that is known. */
  usualSession(): Session | undefined {
    return this.#odd.size === 0 && this.#usual?.edition === this.#feed.edition ? this.#usual : undefined;
  }

  knownSession(connection: Connection): Session | undefined {
    const session = this.#states.get(connection)?.session;
    return session?.edition === this.#feed.edition ? session : undefined;
  }

  /** Undefined when the connection is not at rest, or there is no catalogue. */
  async sessionOf(connection: Connection): Promise<Session | undefined> {
    const state = this.#states.get(connection);
    const { edition } = this.#feed;
    if (!state || !edition || !this.#driver.isIdle(connection)) return undefined;
    if (state.session?.edition === edition) return state.session;
    const { alterations } = state;
    const facts = await this.#driver.readSession(connection);
    if (state.alterations !== alterations || !this.#driver.isIdle(connection)) return undefined;
    const { server, searchPath, refusal } = facts;
    const session = this.#shared({
      edition,
      catalog: edition.catalog,
      server,
      searchPath,
      refusal,
      identity: digest(facts),
    });
    state.session = session;
    if (!this.#odd.has(connection) && this.#usual?.edition !== edition) this.#usual = session;
    if (session.identity === this.#usual?.identity) this.#odd.delete(connection);
    else this.#odd.add(connection);
    return session;
  }

  #shared(session: Session): Session {
    const known = this.#sessions.get(session.identity);
    if (known?.edition === session.edition) return known;
    if (this.#sessions.size >= MAX_SHARED_SESSIONS) this.#sessions.clear();
    this.#sessions.set(session.identity, session);
    return session;
  }

  #alter(connection: Connection, state: State): void {
    state.alterations++;
    state.session = undefined;
    this.#odd.add(connection);
  }

  #namespaceOf(connection: Connection, { session }: State): Namespace {
    const likely = session ?? (this.#odd.has(connection) ? undefined : this.#usual);
    const { edition } = this.#feed;
    if (!likely || !edition) return NOTHING_KNOWN;
    return likely.edition === edition ? likely : { catalog: edition.catalog, searchPath: likely.searchPath };
  }
}
