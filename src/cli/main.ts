#!/usr/bin/env node
import { MemleaseError } from '../core/errors.js';
import { createProgram } from './program.js';

// A reader that has gone, as `| head -1` does, must not stop a server.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

const program = createProgram();
try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof MemleaseError)) throw error;
  program.error(error.message);
}
