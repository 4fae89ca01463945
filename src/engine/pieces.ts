import { copyBytes, type Region } from '../core/region.js';
import type { Arena } from './arena.js';
import type { Item } from './item.js';
import { sizeClassOf } from './size-classes.js';
import { ChunkKind, type Slabs } from './slabs.js';

/** What does not fit an item's own chunk lies in a doubly linked chain of the largest chunks. */
export const enum Piece {
  /** The chunk before this one, with `ChunkKind.Piece` in its low bits. */
  PreviousWord = 0,
  NextWord = 1,
  HeaderBytes = 8,
  Payload = 2048 - HeaderBytes,
}

export const PIECE_CLASS = sizeClassOf(Piece.HeaderBytes + Piece.Payload);

export function piecesFor(bytes: number): number {
  return Math.ceil(bytes / Piece.Payload);
}

/** Chains `source[from, end)` to `item`. The room must have been reserved. */
export function writePieces(
  arena: Arena,
  slabs: Slabs,
  item: Pick<Item, 'address' | 'firstPiece'>,
  source: Region,
  from: number,
  end: number,
): void {
  const { words } = arena;
  let previous = item.address;
  for (let at = from; at < end; at += Piece.Payload) {
    const piece = slabs.allocate(PIECE_CLASS);
    words[(piece >> 2) + Piece.PreviousWord] = previous | ChunkKind.Piece;
    words[(piece >> 2) + Piece.NextWord] = 0;
    if (at === from) item.firstPiece = piece;
    else words[(previous >> 2) + Piece.NextWord] = piece;
    copyBytes(source, at, arena.region, piece + Piece.HeaderBytes, Math.min(Piece.Payload, end - at));
    previous = piece;
  }
}

/** Copies `length` bytes of a chain, from `offset` on. */
export function readPieces(arena: Arena, first: number, target: Region, to: number, length: number, offset = 0): void {
  let piece = first;
  let from = offset;
  for (; from >= Piece.Payload; from -= Piece.Payload) piece = arena.words[(piece >> 2) + Piece.NextWord];
  for (let done = 0; done < length; from = 0) {
    const part = Math.min(Piece.Payload - from, length - done);
    copyBytes(arena.region, piece + Piece.HeaderBytes + from, target, to + done, part);
    done += part;
    piece = arena.words[(piece >> 2) + Piece.NextWord];
  }
}

export function freePieces(arena: Arena, slabs: Slabs, first: number): void {
  for (let piece = first; piece !== 0; ) {
    const next = arena.words[(piece >> 2) + Piece.NextWord];
    slabs.free(piece);
    piece = next;
  }
}

/** Points a piece back at the chunk before it, which has moved. */
export function followMove(arena: Arena, piece: number, previous: number): void {
  if (piece !== 0) arena.words[(piece >> 2) + Piece.PreviousWord] = previous | ChunkKind.Piece;
}

/** Points both neighbours at a piece that has moved. `window` is free for this to use. */
export function relinkPiece(arena: Arena, piece: number, window: Item): void {
  const { words } = arena;
  const previous = words[(piece >> 2) + Piece.PreviousWord] & ~ChunkKind.Mask;
  if ((words[previous >> 2] & ChunkKind.Mask) === ChunkKind.Item) window.at(previous).firstPiece = piece;
  else words[(previous >> 2) + Piece.NextWord] = piece;
  followMove(arena, words[(piece >> 2) + Piece.NextWord], piece);
}
