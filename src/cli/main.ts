#!/usr/bin/env node
import { MemleaseError } from '../core/errors.js';
import { addCheckCommand } from './check.js';
import { Program } from './environment.js';
import { addRouteCommand } from './route.js';
import { addServeCommand } from './serve.js';
import { addTailCommand } from './tail.js';
import { addTopCommand } from './top.js';
import { VERSION } from './version.js';

const oneLine = (text: string): string =>
  `memlease: ${text
    .replace(/^error: /, '')
    .trim()
    .replaceAll('\n', ' ')}\n`;

const program = new Program('memlease')
  .description('A look-aside cache that does not go stale and does not stampede.')
  .version(VERSION)
  .configureOutput({ outputError: (text, write) => write(oneLine(text)) });

// Each command imports its own code when it runs, so that none pays for the others.
addServeCommand(program);
addRouteCommand(program);
addCheckCommand(program);
addTailCommand(program);
addTopCommand(program);

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof MemleaseError)) throw error;
  program.error(error.message);
}
