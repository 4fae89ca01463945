import { execFile } from 'node:child_process';
import { CLI } from './processes.js';

/** Runs one of our commands to its end. */
export function memlease(args: string[], env = {}, cwd = '.') {
  return new Promise<{ code: unknown; output: string }>((resolve) => {
    const options = { env: { ...process.env, ...env }, cwd, timeout: 50_000 };
    execFile(process.execPath, [CLI, ...args], options, (error, stdout, stderr) =>
      resolve({ code: error ? (error.code ?? error.signal) : 0, output: stdout + stderr }),
    );
  });
}
