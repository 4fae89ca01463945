import type { Region } from '../../core/region.js';
import { Progress } from '../../protocol/memcached/text-parser.js';
import type { Peer, Session } from '../../transport/inbound/session.js';
import type { TextService } from './text-service.js';

/** The little that the text protocol keeps for each connection. */
export class TextSession implements Session {
  readonly #service: TextService;
  readonly #peer: Peer;
  readonly #progress = new Progress();

  constructor(service: TextService, peer: Peer) {
    this.#service = service;
    this.#peer = peer;
  }

  get bytesWanted(): number {
    return this.#progress.bytesWanted;
  }

  serve(input: Region, start: number, end: number): number {
    return this.#service.serve(input, start, end, this.#progress, this.#peer);
  }

  closed(): void {
    this.#service.commands.invalidations.unwatch(this.#peer);
  }
}
