import { type Command, Option } from 'commander';
import { messageOf } from '../core/errors.js';
import type { TopologyOptions } from '../routing/topology.js';
import { commaList, invalid, path } from './arguments.js';

/** How `route` and `tail` are told where keys live. */
export interface TopologyFlags extends Pick<TopologyOptions, 'gutter' | 'placement' | 'namespace'> {
  cache?: string[];
  config?: string;
  region?: string;
  cluster?: string;
}

export function addTopologyOptions(command: Command): Command {
  const config = new Option('--config <file>', 'a topology file, in place of the flags for its fields').argParser(path);
  return command
    .option('--cache <urls>', 'the cache servers, separated by commas', commaList)
    .option('--gutter <urls>', 'spare servers, used in place of one that is down', commaList)
    .option('--placement <preset>', 'whose key placement to match: libmemcached (the default) or twemproxy')
    .addOption(config.conflicts(['cache', 'gutter', 'placement', 'namespace']))
    .option('--region <name>', 'the region of that file in which this runs');
}

/** Hands `parse` the file's options or the flags'. An error names the file's line, or the flag. */
export async function readTopology<T>(flags: TopologyFlags, parse: (options: TopologyOptions) => T): Promise<T> {
  const { config, cache: servers, gutter, placement, namespace, region, cluster } = flags;
  const where = { ...(region !== undefined && { region }), ...(cluster !== undefined && { cluster }) };
  if (config !== undefined) {
    const { parseTopologyFile } = await import('../routing/topology-file.js');
    return parseTopologyFile(config, (fields) => parse({ ...fields, ...where }));
  }
  if (!servers?.length) throw invalid('give the cache servers, with --cache or --config');
  try {
    return parse({ servers, gutter, placement, namespace, ...where });
  } catch (error) {
    throw invalid(`--${messageOf(error).replaceAll(/servers(?=[[:])/g, 'cache')}`);
  }
}
