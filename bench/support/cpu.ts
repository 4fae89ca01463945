import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';

/** The time that all threads of a process have spent on a core, user and system. Linux only. */
export function cpuSecondsOf(pid: number): number {
  const nanoseconds = readdirSync(`/proc/${pid}/task`).map((thread) =>
    Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'latin1'), 10),
  );
  return nanoseconds.reduce((total, part) => total + part, 0) / 1e9;
}

/** Keeps all threads of a process on these cores, given as `taskset` takes them. */
export function pinToCores(pid: number, cores: string): void {
  const { status } = spawnSync('taskset', ['--all-tasks', '--cpu-list', '--pid', cores, `${pid}`]);
  if (status !== 0) console.log(`taskset could not pin process ${pid}, so the figures will be noisier`);
}
