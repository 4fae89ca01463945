import { randomToken, TOKEN_BYTES } from './token.js';

interface Batch {
  readonly bytes: Buffer;
  readonly starts: ArrayLike<number>;
  readonly ends: ArrayLike<number>;
}

/** A record that holds a nonce and then UTF-8 text. */
export function textRecord(text: string): Buffer {
  const record = Buffer.allocUnsafe(TOKEN_BYTES + Buffer.byteLength(text));
  record.writeUIntLE(randomToken(), 0, TOKEN_BYTES);
  record.write(text, TOKEN_BYTES);
  return record;
}

export function textAt({ bytes, starts, ends }: Batch, index: number): string | undefined {
  return starts[index] < 0 ? undefined : bytes.toString('utf8', starts[index] + TOKEN_BYTES, ends[index]);
}
