import { createHash, timingSafeEqual } from 'node:crypto';

/** The user of a client that gives only a password. */
export const DEFAULT_USER = 'default';

/** A digest of a user's name and password, so that settings can be shown without showing either. */
export type Account = Uint8Array;

export function accountOf(user: string | Buffer, password: string | Buffer): Account {
  const digestOf = (text: string | Buffer): Buffer => createHash('sha256').update(text).digest();
  return Buffer.concat([digestOf(user), digestOf(password)]);
}

/** Who may use the server, on any of its ports. Strings count as UTF-8. */
export class Accounts {
  readonly #accounts: readonly Account[];

  constructor(accounts: readonly Account[]) {
    this.#accounts = accounts;
  }

  get areRequired(): boolean {
    return this.#accounts.length > 0;
  }

  accepts(user: string | Buffer, password: string | Buffer): boolean {
    const claimed = accountOf(user, password);
    return this.#accounts.some((account) => timingSafeEqual(account, claimed));
  }
}
