import type { EventEmitter } from 'node:events';
import { Command, Help, type Option } from 'commander';
import { invalid } from './arguments.js';

const ON = /^(true|yes|on|[1-9])$/i;
const OFF = /^(false|no|off|0)$/i;
/** Kubernetes and Docker give each container such a MEMLEASE_PORT when a service is called memlease. */
const SERVICE_LINK = /^(tcp|udp):\/\//;

/** A program whose commands also take `--some-flag` as `MEMLEASE_SOME_FLAG`. The command line wins. */
export class Program extends Command {
  constructor(name: string) {
    super(name);
    // One line on the rule, in place of a variable's name under each option.
    this.configureHelp({ optionDescription: (option) => new Help().optionDescription(withoutVariable(option)) });
    this.addHelpText('afterAll', '\nAny option can be set by a variable: --http-port is MEMLEASE_HTTP_PORT.');
    this.hook('preSubcommand', (_, command) => {
      for (const option of command.options) interpret(option, command);
    });
  }

  override createCommand(name: string): Command {
    return new Subcommand(name);
  }
}

class Subcommand extends Command {
  override addOption(option: Option): this {
    const variable = `MEMLEASE_${option.name().toUpperCase().replaceAll('-', '_')}`;
    return super.addOption(option.hidden ? option : option.env(variable));
  }
}

function withoutVariable(option: Option): Option {
  return Object.create(option, { envVar: { value: undefined } });
}

/** Commander would turn a switch on for any value, `false` too. */
function interpret(option: Option, command: Command): void {
  const variable = option.envVar;
  const value = variable && process.env[variable]?.trim();
  if (value === undefined) return;
  if ((option.isBoolean() ? OFF : SERVICE_LINK).test(value)) option.envVar = undefined;
  if (option.envVar === undefined || !option.isBoolean()) return;
  if (!ON.test(value)) throw invalid(`${variable} must be true or false; got '${value}'`);
  // A switch that counts, like --verbose, is given so many times.
  for (let times = Number(value); times > 1; times--) {
    (command as unknown as EventEmitter).emit(`optionEnv:${option.name()}`);
  }
}
