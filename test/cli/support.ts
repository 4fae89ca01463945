import { createProgram } from '../../src/cli/program.js';
import { settingsOf } from '../../src/cli/serve/settings.js';

/** The options that a command would run with. It throws for a wrong one, and runs nothing. */
export function parseCommandLine(line: string) {
  const [name, ...args] = line.trim().split(/\s+/);
  const command = createProgram().commands.find((each) => each.name() === name);
  if (command === undefined) throw new Error(`there is no command ${name}`);
  command.exitOverride().configureOutput({ writeErr() {} });
  const options = command
    .action(() => {})
    .parse(args, { from: 'user' })
    .opts();
  if (name === 'serve') settingsOf(options, {});
  return options;
}
