import type { Connection } from './connect.js';

export interface Standing {
  /** From 1. */
  rank: number;
  player: string;
  score: number;
}

/** Each player's best score. A page and a rank both take logarithmic time, however many players there are. */
export class Leaderboard {
  readonly #redis: Connection;
  readonly #key: string;

  constructor(redis: Connection, name: string) {
    this.#redis = redis;
    this.#key = `leaderboard:${name}`;
  }

  async submit(player: string, score: number): Promise<void> {
    await this.#redis.send('ZADD', this.#key, 'GT', score, player);
  }

  /** Pages are numbered from 1. */
  async page(number: number, size = 10): Promise<Standing[]> {
    const first = (number - 1) * size;
    const flat = await this.#redis.send<string[]>('ZRANGE', this.#key, first, first + size - 1, 'REV', 'WITHSCORES');
    return Array.from({ length: flat.length / 2 }, (_, at) => ({
      rank: first + at + 1,
      player: flat[2 * at],
      score: Number(flat[2 * at + 1]),
    }));
  }

  async standingOf(player: string): Promise<Standing | undefined> {
    const found = await this.#redis.send<[number, string] | null>('ZREVRANK', this.#key, player, 'WITHSCORE');
    return found === null ? undefined : { rank: found[0] + 1, player, score: Number(found[1]) };
  }
}
