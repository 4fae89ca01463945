import type { Region } from '../../core/region.js';
import type { Engine } from '../../engine/engine.js';
import type { Key } from '../../engine/key.js';
import { Stage } from '../../engine/stage.js';
import { CLASSIC_OUTCOMES, Outcome, PHRASES, Reply } from '../../protocol/memcached/replies.js';
import { Command, Option, type Request } from '../../protocol/memcached/request.js';
import { Batch, type Progress, TextParser } from '../../protocol/memcached/text-parser.js';
import type { Output, Phrase } from '../../protocol/output.js';
import type { Peer } from '../../transport/inbound/session.js';
import type { Counters } from '../counters.js';
import type { ServerSettings, SharedState } from '../settings.js';
import { type AdminContext, runAdmin } from './admin.js';
import { CacheCommands } from './commands.js';
import { MetaCommands } from './meta-commands.js';
import { ValueWriter } from './value-writer.js';

/** Serves the text and meta protocol for all of one thread's connections: parse a batch, prefetch its keys, answer. */
export class TextService implements AdminContext {
  readonly settings: ServerSettings;
  readonly engine: Engine;
  readonly counters: Counters;
  readonly commands: CacheCommands;
  readonly #output: Output;
  readonly #parser: TextParser;
  readonly #stage: Stage;
  readonly #meta: MetaCommands;
  readonly #values: ValueWriter;

  constructor(shared: SharedState, engine: Engine, counters: Counters, output: Output) {
    this.settings = shared.settings;
    this.engine = engine;
    this.counters = counters;
    this.commands = new CacheCommands(shared, engine, counters);
    this.#output = output;
    this.#parser = new TextParser(shared.settings.maxValueBytes);
    this.#stage = new Stage(engine, Batch.Requests);
    this.#meta = new MetaCommands(engine, this.commands, counters, output);
    this.#values = new ValueWriter(output);
  }

  /** As `Session.serve`. */
  serve(input: Region, start: number, end: number, progress: Progress, peer: Peer): number {
    const { requests } = this.#parser;
    const { keys } = this.#stage;
    this.#meta.input = input;
    let at = start;
    for (let mayContinue = true; mayContinue && at < end; ) {
      const count = this.#parser.parse(input, at, end, progress);
      if (count === 0) break;
      this.engine.tick();
      this.#stageKeys(count);
      let done = 0;
      for (let key = 0; mayContinue && done < count; done++) {
        const request = requests[done];
        this.#output.reserve(Reply.LineBytes);
        if (request.command < Command.MetaNoop) this.#runOnKey(request, keys[key++], input);
        else this.#runWithoutKey(request, peer);
        mayContinue = peer.mayContinue();
      }
      progress.stopAfter(requests[done - 1]);
      at = requests[done - 1].end;
    }
    return at;
  }

  #stageKeys(count: number): void {
    let staged = 0;
    for (let index = 0; index < count; index++) {
      const { command, keySource, keyStart, keyLength } = this.#parser.requests[index];
      if (command < Command.MetaNoop) this.engine.aim(this.#stage.keys[staged++], keySource, keyStart, keyLength);
    }
    this.#stage.prefetch(staged);
  }

  #runOnKey(request: Request, key: Key, input: Region): void {
    const { commands } = this;
    switch (request.command) {
      case Command.Get:
      case Command.Gets:
        commands.get(key, this.#values.for(request));
        break;
      case Command.MetaGet:
        this.#meta.get(request, key);
        break;
      case Command.Store:
        this.#answer(request, commands.store(request, key, input), PHRASES.stored);
        break;
      case Command.MetaStore:
        this.#meta.store(request, key);
        break;
      case Command.Delete:
        this.#answer(request, commands.delete(request, key), PHRASES.deleted);
        break;
      case Command.MetaDelete:
        this.#meta.delete(request, key);
        break;
      case Command.GetAndTouch:
      case Command.GetsAndTouch:
        commands.touch(request, key, this.#values.for(request));
        break;
      case Command.Touch:
        this.#answer(request, commands.touch(request, key), PHRASES.touched);
        break;
      case Command.Arithmetic:
        this.#calculate(request, key);
        break;
      case Command.MetaArithmetic:
        this.#meta.calculate(request, key);
        break;
      default:
        this.#meta.debug(request, key);
    }
    if (request.command <= Command.GetsAndTouch && !request.hasMoreKeys) this.#output.phrase(PHRASES.end);
  }

  #runWithoutKey(request: Request, peer: Peer): void {
    if (request.command === Command.MetaNoop) this.#output.phrase(PHRASES.metaNoop);
    else if (request.command === Command.Admin) {
      const reply = runAdmin(request.words, this, peer);
      if (reply !== undefined) this.#output.text(`${reply}\r\n`);
    } else if (request.error !== undefined && !request.has(Option.Quiet)) this.#output.phrase(request.error);
    if (request.command === Command.Fatal) peer.end();
  }

  #calculate(request: Request, key: Key): void {
    const outcome = this.commands.calculate(request, key);
    if (request.has(Option.Quiet)) return;
    if (outcome === Outcome.Done) this.#output.text(`${this.commands.result.digits}\r\n`);
    else this.#output.phrase(CLASSIC_OUTCOMES[outcome]);
  }

  #answer(request: Request, outcome: Outcome, success: Phrase): void {
    if (!request.has(Option.Quiet)) this.#output.phrase(outcome === Outcome.Done ? success : CLASSIC_OUTCOMES[outcome]);
  }
}
