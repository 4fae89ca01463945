import { createHash, randomBytes } from 'node:crypto';
import type { Connection } from './connect.js';

/** A user's tokens are the fields of one hash, each with its own expiry, so that one DEL logs them out everywhere. */
export class LoginTokens {
  readonly #redis: Connection;
  readonly #idleMs: number;

  constructor(redis: Connection, idleMs: number) {
    this.#redis = redis;
    this.#idleMs = idleMs;
  }

  async issue(user: string, device: string): Promise<string> {
    const token = randomBytes(32).toString('base64url');
    await this.#redis.send('HSETEX', `logins:${user}`, 'PX', this.#idleMs, 'FIELDS', 1, digestOf(token), device);
    return token;
  }

  /** The token's device, or null if it is not valid. Each use starts its idle time anew. */
  check(user: string, token: string): Promise<string | null> {
    return this.#redis
      .send<[string | null]>('HGETEX', `logins:${user}`, 'PX', this.#idleMs, 'FIELDS', 1, digestOf(token))
      .then(([device]) => device);
  }

  devicesOf(user: string): Promise<string[]> {
    return this.#redis.send('HVALS', `logins:${user}`);
  }

  async revokeAll(user: string): Promise<void> {
    await this.#redis.send('DEL', `logins:${user}`);
  }
}

/** Whoever can read the server must not be able to log in with what they find. */
function digestOf(token: string): string {
  return createHash('sha256').update(token).digest('base64url');
}
