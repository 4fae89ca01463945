import { execFileSync } from 'node:child_process';
import { invalid } from '../arguments.js';

/** As in memcached, it does nothing unless the process is root's. */
export function becomeUser(name: string): void {
  if (process.getuid?.() !== 0) return;
  try {
    // Node can tell a user's group only after becoming that user, when it is too late to join it.
    const group = Number(execFileSync('id', ['-g', '--', name], { stdio: 'pipe' }));
    process.setgroups?.([]);
    process.setgid?.(group);
    process.setuid?.(name);
  } catch {
    throw invalid(`cannot run as the user '${name}'`);
  }
}
