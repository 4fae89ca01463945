import { Request } from '../../src/protocol/resp/request.js';
import { Counters } from '../../src/server/counters.js';
import { Inquiries } from '../../src/server/inquiries.js';
import { Runner } from '../../src/server/resp/runner.js';
import { Runtime } from '../../src/server/resp/runtime.js';
import { shareResp } from '../../src/server/resp/shared.js';
import { TestEngine } from '../engine/support.js';
import { type Argument, parse, plain, type Reply } from './client.js';

/** The commands without sockets, on a clock that only the test moves. `cache` is the same engine's memcached side. */
export function openRuntime(bytes: number, policy = 'noeviction', shape = { arenas: 1, shardsPerArena: 2 }) {
  const cache = new TestEngine(bytes, shape);
  const engine = Object.assign(cache.engine, { tick() {} });
  const runtime = new Runtime({
    settings: { accounts: [], threads: 1, version: '1.0.0' },
    shared: shareResp({ policy, disabledCommands: [] }, engine.memory),
    engine,
    counters: new Counters(Counters.allocate(1), 0),
    inquiries: new Inquiries(engine.memory, 0, 1),
  });
  const runner = new Runner(runtime);
  const requestOf = (command: Argument[]) => Request.of(command.map(String));
  const decode = (reply: Buffer) => plain((parse(reply.toString('latin1')) as [Reply, number])[0]);
  return {
    cache,
    engine,
    runtime,
    call: (...command: Argument[]) => decode(runner.run(requestOf(command))),
    together: (commands: Argument[][]) => decode(runner.runTogether(commands.map(requestOf))),
  };
}
