import { readFileSync } from 'node:fs';
import { messageOf } from '../../core/errors.js';
import { type Account, accountOf, DEFAULT_USER } from '../../server/accounts.js';
import { invalid } from '../arguments.js';
import type { ServeOptions } from './options.js';

/** Passwords come from a file or the environment, never the command line, which every user of a machine can read. */
export function accountsOf({ authFile, enableSasl }: ServeOptions, environment: NodeJS.ProcessEnv): Account[] {
  const path = authFile ?? (enableSasl ? environment.MEMCACHED_SASL_PWDB : undefined);
  const accounts = path === undefined ? [] : readAccounts(path);
  const password = environment.MEMLEASE_PASSWORD;
  if (password === '') throw invalid('MEMLEASE_PASSWORD is empty; give it a password, or unset it');
  if (password !== undefined) accounts.push(accountOf(DEFAULT_USER, password));
  if (enableSasl && accounts.length === 0) {
    throw invalid("-S cannot read Cyrus SASL's database; give -Y a file with a user:password on each line");
  }
  return accounts;
}

/** Errors never quote a line, which may be a password. */
function readAccounts(path: string): Account[] {
  const accounts = readLines(path).flatMap((line, index) => {
    if (line === '' || line.startsWith('#')) return [];
    const [, user, password] = /^([^\s:]+):(.+)$/.exec(line) ?? [];
    if (user === undefined) throw invalid(`${path}:${index + 1}: a line must be user:password`);
    return [accountOf(user, password)];
  });
  if (accounts.length === 0) throw invalid(`${path} names no user`);
  return accounts;
}

function readLines(path: string): string[] {
  try {
    return readFileSync(path, 'utf8')
      .split('\n')
      .map((line) => line.trim());
  } catch (error) {
    throw invalid(`cannot read the auth file: ${messageOf(error)}`);
  }
}
