export type Dialect = 'text' | 'meta' | 'binary' | 'resp';

/** A request and its reply, as far as their lengths and the reply's last bytes go. */
type Exchange = [request: string, reply: string];

/** Its last digits are filled in before each send. */
export const KEY = 'user:post:0000000000';

function packet(magic: number, opcode: number, extras = '', key = '', value = ''): string {
  const header = Buffer.from([magic, opcode, 0, key.length, extras.length, ...Array(19).fill(0)]);
  header.writeUInt32BE(extras.length + key.length + value.length, 8);
  return header.toString('latin1') + extras + key + value;
}

/** Binary clients end a batch with a no-op. */
export const NOOP: Exchange = [packet(0x80, 0x0a), packet(0x81, 0x0a)];
const BINARY_FLAGS = '\0'.repeat(4);
const RESP_KEY = `$${KEY.length}\r\n${KEY}\r\n`;

function blockOf(value: string): string {
  return `${value.length}\r\n${value}\r\n`;
}

function set(dialect: Dialect, value: string): Exchange {
  if (dialect === 'binary') return [packet(0x80, 0x01, BINARY_FLAGS + BINARY_FLAGS, KEY, value), packet(0x81, 0x01)];
  if (dialect === 'resp') return [`*3\r\n$3\r\nSET\r\n${RESP_KEY}$${blockOf(value)}`, '+OK\r\n'];
  if (dialect === 'meta') return [`ms ${KEY} ${blockOf(value)}`, 'HD\r\n'];
  return [`set ${KEY} 0 0 ${blockOf(value)}`, 'STORED\r\n'];
}

function binaryGet(keys: number, value: string | undefined): Exchange {
  if (keys === 1 && value !== undefined) return [packet(0x80, 0x00, '', KEY), packet(0x81, 0, BINARY_FLAGS, '', value)];
  const hit = value === undefined ? '' : packet(0x81, 0x0d, BINARY_FLAGS, KEY, value);
  return [packet(0x80, 0x0d, '', KEY).repeat(keys) + NOOP[0], hit.repeat(keys) + NOOP[1]];
}

function respGet(keys: number, value: string | undefined): Exchange {
  const reply = value === undefined ? '$-1\r\n' : `$${blockOf(value)}`;
  if (keys === 1) return [`*2\r\n$3\r\nGET\r\n${RESP_KEY}`, reply];
  return [`*${keys + 1}\r\n$4\r\nMGET\r\n${RESP_KEY.repeat(keys)}`, `*${keys}\r\n${reply.repeat(keys)}`];
}

function get(dialect: Dialect, keys: number, value: string | undefined): Exchange {
  if (dialect === 'binary') return binaryGet(keys, value);
  if (dialect === 'resp') return respGet(keys, value);
  if (dialect === 'meta') {
    return [`mg ${KEY} v\r\n`.repeat(keys), (value === undefined ? 'EN\r\n' : `VA ${blockOf(value)}`).repeat(keys)];
  }
  const hit = value === undefined ? '' : `VALUE ${KEY} 0 ${blockOf(value)}`;
  return [`get${` ${KEY}`.repeat(keys)}\r\n`, `${hit.repeat(keys)}END\r\n`];
}

/** Without a value, it is a get that misses. */
export function exchange(dialect: Dialect, isSet: boolean, keys: number, value: string | undefined): Exchange {
  return isSet && value !== undefined ? set(dialect, value) : get(dialect, keys, value);
}
