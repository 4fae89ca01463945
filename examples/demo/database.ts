import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'libsql';

export const USERS = 50;
export const POSTS = 200;
const POSTS_PER_FEED = 10;

export interface Post {
  id: number;
  title: string;
  likes: number;
}

/** Low ids are far more popular, as on any real site. */
export const popularPost = (): number => Math.floor(POSTS * Math.random() ** 3);

/** The demo's SQLite file. Each query's answer takes a few milliseconds to arrive, as it would over a network. */
export class Database {
  queries = 0;
  readonly #db: Sqlite.Database;

  constructor(path: string) {
    this.#db = new Sqlite(path);
    this.#db.exec('PRAGMA busy_timeout = 10000; PRAGMA synchronous = OFF');
  }

  create(): void {
    this.#db.exec(`PRAGMA journal_mode = WAL;
      CREATE TABLE posts (id INTEGER PRIMARY KEY, title TEXT, likes INTEGER DEFAULT 0, promised INTEGER DEFAULT 0);
      CREATE TABLE feeds (user INTEGER, post INTEGER, PRIMARY KEY (user, post))`);
    const addPost = this.#db.prepare('INSERT INTO posts (id, title) VALUES (?, ?)');
    const addToFeed = this.#db.prepare('INSERT OR IGNORE INTO feeds VALUES (?, ?)');
    for (let id = 0; id < POSTS; id++) addPost.run(id, `Post ${id}`);
    for (let slot = 0; slot < USERS * POSTS_PER_FEED; slot++) addToFeed.run(slot % USERS, popularPost());
  }

  async feedIds(user: number): Promise<number[]> {
    const rows = await this.#query<{ post: number }>('SELECT post FROM feeds WHERE user = ?', user);
    return rows.map(({ post }) => post);
  }

  postsById(ids: number[]): Promise<Post[]> {
    const sql = 'SELECT id, title, likes FROM posts WHERE id IN (SELECT value FROM json_each(?))';
    return this.#query(sql, JSON.stringify(ids));
  }

  /** Returns the new count. */
  like(id: number): number {
    return (this.#db.prepare('UPDATE posts SET likes = likes + 1 WHERE id = ? RETURNING likes').all(id)[0] as Post)
      .likes;
  }

  /** Records that a count was committed and its key invalidated. From now on, a lower one is stale. */
  promise(id: number, likes: number): void {
    this.#db.prepare('UPDATE posts SET promised = max(promised, ?) WHERE id = ?').run(likes, id);
  }

  /** The demo's own check, which is not counted as a query. */
  promisedLikes(): number[] {
    const { counts } = this.#db
      .prepare('SELECT json_group_array(promised) AS counts FROM (SELECT promised FROM posts ORDER BY id)')
      .get() as { counts: string };
    return JSON.parse(counts);
  }

  async #query<Row>(sql: string, parameter: number | string): Promise<Row[]> {
    this.queries++;
    const rows = this.#db.prepare(sql).all(parameter) as Row[];
    await sleep(1 + Math.random() * 20);
    return rows;
  }
}
