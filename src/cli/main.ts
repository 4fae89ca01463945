#!/usr/bin/env node
import { MemleaseError } from '../core/errors.js';
import { createProgram } from './program.js';

const program = createProgram();
try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof MemleaseError)) throw error;
  program.error(error.message);
}
