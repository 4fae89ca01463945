import type { EngineMemory } from '../engine/memory.js';
import { Topic, TopicId } from '../engine/topic.js';

type Message =
  | { readonly id: string; readonly question: string; readonly detail: unknown }
  | { readonly id: string; readonly answer: unknown };

/** Puts a question to every thread, for the little that each keeps to itself. */
export class Inquiries {
  readonly #topic: Topic<Message>;
  readonly #thread: number;
  readonly #threads: number;
  readonly #answerers = new Map<string, (detail: never) => unknown>();
  readonly #open = new Map<string, (answer: unknown) => void>();
  #asked = 0;

  constructor(memory: EngineMemory, thread: number, threads: number) {
    this.#thread = thread;
    this.#threads = threads;
    this.#topic = new Topic(memory, TopicId.Inquiries);
    this.#topic.subscribe((message) => this.#hear(message));
  }

  /** Every thread must define the same questions. Returns the way to ask this one. */
  define<Answer, Detail = void>(
    question: string,
    answer: (detail: Detail) => Answer,
  ): (detail: Detail) => Promise<Awaited<Answer>[]> {
    this.#answerers.set(question, answer);
    return (detail) => this.#ask(question, detail) as Promise<Awaited<Answer>[]>;
  }

  #ask(question: string, detail: unknown): Promise<unknown[]> {
    const id = `${this.#thread}:${this.#asked++}`;
    const answers: unknown[] = [];
    return new Promise((resolve) => {
      this.#open.set(id, (answer) => {
        if (answers.push(answer) < this.#threads) return;
        this.#open.delete(id);
        resolve(answers);
      });
      this.#topic.publish({ id, question, detail });
    });
  }

  #hear(message: Message): void {
    if ('answer' in message) {
      this.#open.get(message.id)?.(message.answer);
      return;
    }
    const send = (answer: unknown): void => this.#topic.publish({ id: message.id, answer });
    const answer = this.#answerers.get(message.question)?.(message.detail as never);
    if (answer instanceof Promise) void answer.then(send);
    else send(answer);
  }
}
