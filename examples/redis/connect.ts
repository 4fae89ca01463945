import { Redis } from 'ioredis';
import { createClient } from 'redis';

export type Command = readonly (string | number)[];

/** The little that the examples need of a client, so that each runs on both ioredis and node-redis. */
export interface Connection {
  send<Reply>(...command: Command): Promise<Reply>;
  /** Runs the commands between MULTI and EXEC. */
  transaction<Replies extends unknown[]>(...commands: Command[]): Promise<Replies>;
  close(): void;
}

export async function withIoredis(url: string): Promise<Connection> {
  const client = new Redis(url, { lazyConnect: true });
  await client.connect();
  return {
    send: async <Reply>(...[name, ...args]: Command) => (await client.call(`${name}`, ...args)) as Reply,
    async transaction<Replies>(...commands: Command[]) {
      const multi = client.multi();
      for (const [name, ...args] of commands) multi.call(`${name}`, ...args);
      const results = (await multi.exec()) ?? [];
      for (const [error] of results) if (error) throw error;
      return results.map(([, reply]) => reply) as Replies;
    },
    close: () => client.disconnect(),
  };
}

export async function withNodeRedis(url: string): Promise<Connection> {
  const client = await createClient({ url, RESP: 2 }).connect();
  return {
    send: async <Reply>(...command: Command) => (await client.sendCommand(command.map(String))) as Reply,
    async transaction<Replies>(...commands: Command[]) {
      const multi = client.multi();
      for (const command of commands) multi.addCommand(command.map(String));
      return (await multi.exec()) as Replies;
    },
    close: () => client.destroy(),
  };
}
