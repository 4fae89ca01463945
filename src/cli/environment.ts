import type { EventEmitter } from 'node:events';
import type { Command, Option } from 'commander';
import { MemleaseError } from '../core/errors.js';

const ON = /^(true|yes|on|[1-9])$/i;
const OFF = /^(false|no|off|0)$/i;
/** Kubernetes and Docker give each container such a MEMLEASE_PORT when a service is called memlease. */
const SERVICE_LINK = /^(tcp|udp):\/\//;

/** Lets `--some-flag` be set as `MEMLEASE_SOME_FLAG`. The command line wins. */
export function readFlagsFromEnvironment(program: Command): void {
  for (const option of program.commands.flatMap(({ options }) => options)) {
    if (!option.hidden) option.env(`MEMLEASE_${option.name().toUpperCase().replaceAll('-', '_')}`);
  }
  program.hook('preSubcommand', (_, command) => {
    for (const option of command.options) interpret(option, command);
  });
}

/** Commander would turn a switch on for any value, `false` too. */
function interpret(option: Option, command: Command): void {
  const variable = option.envVar;
  const value = variable && process.env[variable]?.trim();
  if (variable === undefined || value === undefined) return;
  if (option.isBoolean() ? OFF.test(value) : SERVICE_LINK.test(value)) option.envVar = undefined;
  else if (!option.isBoolean()) return;
  else if (!ON.test(value))
    throw new MemleaseError('INVALID_OPTION', `${variable} must be true or false; got '${value}'`);
  // A switch that counts, like --verbose, is given so many times.
  else
    for (let times = Number(value); times > 1; times--)
      (command as unknown as EventEmitter).emit(`optionEnv:${option.name()}`);
}
