import type { Command } from 'commander';

interface CheckOptions {
  pool?: string;
  region?: string;
  cluster?: string;
  schema?: boolean;
}

export function addCheckCommand(program: Command): void {
  program
    .command('check')
    .description('validate a topology file, and show where keys go; no server is contacted')
    .argument('[file]', 'a topology file, in YAML or JSON')
    .argument('[keys...]', "keys as the servers see them; the library's look like ml:post:42")
    .option('--pool <name>', "place the keys in this pool, as a family's pool option does, and not by their prefix")
    .option('--region <name>', 'place the keys as a process in this region would')
    .option('--cluster <name>', 'place the keys as a process in this cluster would')
    .option('--schema', "print the file's JSON Schema")
    .action(check);
}

async function check(file: string | undefined, keys: string[], options: CheckOptions, command: Command): Promise<void> {
  const { describeFile, topologyJsonSchema } = await import('../router/describe.js');
  if (options.schema) console.log(JSON.stringify(topologyJsonSchema(), undefined, 2));
  else if (file === undefined) command.error("missing required argument 'file'");
  else console.log((await describeFile(file, keys, options)).join('\n'));
}
