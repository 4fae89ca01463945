import type { EventEmitter } from 'node:events';
import { createRequire } from 'node:module';
import type mysql from 'mysql2';

// mysql2 has no public way to see a result's packets or to parse them again, and a hit must be parsed by the driver
// to honour `typeCast` and the like. This file is all that we assume of its insides.

export interface Packet {
  buffer: Buffer;
  offset: number;
  end: number;
}

export interface Command extends EventEmitter {
  sql?: string;
  values?: unknown;
  statement?: { query: string };
  options: unknown;
  onResult?: unknown;
  next: unknown;
  _rowParser: unknown;
  resultsetHeader: unknown;
  execute(packet: Packet | undefined, connection: unknown): boolean;
}

export type Connection = mysql.PoolConnection & {
  serverStatus: number;
  clientEncoding: string;
  _mariadbExtendedMetadata: boolean;
  _handshakePacket: unknown;
  _command: Command | undefined;
  addCommand(command: Command): Command;
};

export type Pool = mysql.Pool & { _closed: boolean; config: { connectionConfig: mysql.ConnectionOptions } };
export type Reply = [rows: unknown, fields: unknown];

const LENGTH_BYTES = 4;
const FIRST_RECORDING_BYTES = 1024;
const NO_PARSER = { next: ignore };
const loadFromDriver = createRequire(createRequire(import.meta.url).resolve('mysql2'));
const Packet = loadFromDriver('./lib/packets/packet.js');
const ConnectionConfig = loadFromDriver('./lib/connection_config.js');
const COMMANDS = {
  query: loadFromDriver('./lib/commands/query.js'),
  execute: loadFromDriver('./lib/commands/execute.js'),
};

export type Method = keyof typeof COMMANDS;

/** Copies the packets that `command` receives, and leaves its rows unparsed. The result has each after its length. */
export function record(command: Command): () => Buffer {
  let recording = Buffer.allocUnsafe(FIRST_RECORDING_BYTES);
  let length = 0;
  const execute = command.execute;
  command.execute = (packet, connection) => {
    if (packet) {
      const size = LENGTH_BYTES + packet.end - packet.offset;
      if (length + size > recording.length) recording = Buffer.concat([recording], 2 * (length + size));
      recording.writeUInt32LE(size, length);
      packet.buffer.copy(recording, length + LENGTH_BYTES, packet.offset, packet.end);
      length += size;
    }
    command._rowParser = NO_PARSER;
    return execute.call(command, packet, connection);
  };
  return () => recording.subarray(0, length);
}

/** Feeds recorded packets to a new command, which takes only settings from `connection`. */
export function replay(recording: Buffer, method: Method, options: mysql.QueryOptions, connection: Connection): Reply {
  const { config, clientEncoding, _handshakePacket, _mariadbExtendedMetadata } = connection;
  const standIn = { config, clientEncoding, _handshakePacket, _mariadbExtendedMetadata };
  const command = new COMMANDS[method]({ sql: '' }, ignore);
  command.options = ConnectionConfig.queryOptions(config, options);
  command.next = command.resultsetHeader;
  command.done = ignore;
  for (let start = 0, end = 0; start < recording.length; start = end) {
    end = start + recording.readUInt32LE(start);
    // A packet's own header takes as many bytes as our length does.
    command.execute(new Packet(0, recording, start, end), standIn);
  }
  if (command._rowError) throw command._rowError;
  return [command._rows[0], command._fields[0]];
}

function ignore(): void {}
