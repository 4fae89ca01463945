import { CollectionType } from '../../../engine/collections/layout.js';
import { EMPTY, Span } from '../../../engine/collections/span.js';
import type { Tree } from '../../../engine/collections/tree.js';
import { Key } from '../../../engine/key.js';
import type { Call } from '../call.js';
import { type Command, command, Flag, ONE_KEY } from '../command.js';
import { fail, Problem } from '../errors.js';
import { Gathering } from '../gathering.js';
import { floatOf } from '../numbers.js';
import { isString } from '../strings.js';

interface SortOptions {
  isDescending: boolean;
  isText: boolean;
  offset: number;
  limit: number;
  by?: string;
  gets: string[];
  target?: string;
}

function optionsOf(call: Call, mayStore: boolean): SortOptions {
  const options: SortOptions = { isDescending: false, isText: false, offset: 0, limit: -1, gets: [] };
  for (let index = 2; index < call.count; index++) {
    if (call.is(index, 'ASC') || call.is(index, 'DESC')) options.isDescending = call.is(index, 'DESC');
    else if (call.is(index, 'ALPHA')) options.isText = true;
    else if (call.isOption(index, 'LIMIT', 2)) {
      options.offset = Math.max(0, call.integer(++index));
      options.limit = call.integer(++index);
    } else if (call.isOption(index, 'BY')) options.by = call.request.text(++index);
    else if (call.isOption(index, 'GET')) options.gets.push(call.request.text(++index));
    else options.target = mayStore && call.isOption(index, 'STORE') ? call.request.text(++index) : fail(Problem.Syntax);
  }
  return options;
}

function keyNamed(call: Call, name: string): Key {
  const key = new Key();
  call.runtime.engine.aim(key, Span.of(name).source, 0, name.length, call.key().space);
  return key;
}

/** `#` is the element. Otherwise it stands for the first `*` of a key, which `->` may follow with a field. */
function lookUp(call: Call, gathering: Gathering, pattern: string, element: string): string | null {
  if (pattern === '#') return element;
  const match = /^([^*]*)\*(.*?)(?:->(.+))?$/s.exec(pattern);
  if (match === null) return null;
  const { data } = call;
  const [, before, after, field] = match;
  const key = keyNamed(call, before + element + after);
  const item = data.find(key);
  if (field !== undefined) {
    const value = item?.type === CollectionType.Hash ? data.hash(key)?.fields.get(Span.of(field)) : undefined;
    return value === undefined ? null : gathering.text(value);
  }
  if (item === undefined || !isString(item)) return null;
  // Counted before it is copied: a string with gaps can be far longer than all the memory there is.
  gathering.add(0, data.strings.lengthOf(data.shardOf(key), item));
  return data.strings.whole(data.shardOf(key), item).text();
}

function elementsOf(call: Call, gathering: Gathering, type: number): string[] {
  const { data } = call;
  const key = call.key();
  let tree: Tree | undefined;
  if (type === CollectionType.List) tree = data.list(key);
  else tree = (type === CollectionType.Set ? data.set(key) : data.sortedSet(key))?.tree;
  const elements: string[] = [];
  for (tree?.seekRank(0); tree?.settle(); tree.skip()) {
    elements.push(gathering.text(type === CollectionType.List ? tree.value() : tree.name()));
  }
  return elements;
}

function compare<Value>(left: Value, right: Value): number {
  return left < right ? -1 : Number(left > right);
}

function sorted(
  call: Call,
  gathering: Gathering,
  elements: readonly string[],
  by: string | undefined,
  isText: boolean,
): string[] {
  const weighed = elements.map((element) => {
    const weight = by === undefined ? element : lookUp(call, gathering, by, element);
    // A missing weight sorts before an empty one.
    if (isText) return { element, weight: weight === null ? '' : ` ${weight}` };
    return {
      element,
      weight: weight ? floatOf(Span.of(weight), "ERR One or more scores can't be converted into double") : 0,
    };
  });
  weighed.sort((left, right) => compare(left.weight, right.weight) || compare(left.element, right.element));
  return weighed.map(({ element }) => element);
}

function storeList(call: Call, key: Key, values: readonly string[]): void {
  const { data, room } = call;
  if (values.length === 0) data.delete(key);
  else {
    const bytes = values.reduce((sum, value) => sum + value.length, 0);
    room.need(key, values.length, bytes);
    room.secure();
    const list = data.newList(key);
    for (const value of values) {
      list.seekRank(list.size);
      list.insert(0, EMPTY, Span.of(value));
    }
    data.changed(key);
  }
  if (data.hasChanged) call.recordValue(key);
  call.reply.integer(values.length);
}

function sort(call: Call, mayStore: boolean): void {
  const { by, isText, isDescending, offset, limit, gets, target } = optionsOf(call, mayStore);
  const type = call.data.find(call.key())?.type ?? CollectionType.List;
  const gathering = new Gathering();
  let elements = elementsOf(call, gathering, type);
  if (by === undefined || by.includes('*')) elements = sorted(call, gathering, elements, by, isText);
  else if (type === CollectionType.Set) elements = sorted(call, gathering, elements, undefined, true);
  if (isDescending) elements.reverse();
  const chosen = elements.slice(offset, limit < 0 ? undefined : offset + limit);
  gathering.add(chosen.length * gets.length, 0);
  const values =
    gets.length === 0 ? chosen : chosen.flatMap((element) => gets.map((get) => lookUp(call, gathering, get, element)));
  if (target === undefined) return call.reply.structure(values);
  const stored = values.map((value) => value ?? '');
  storeList(call, keyNamed(call, target), stored);
}

function growth(call: Call): void {
  const { target } = optionsOf(call, true);
  if (target !== undefined) call.runtime.forecast.needUnion([call.key()], keyNamed(call, target));
}

export const SORT_COMMANDS: readonly Command[] = [
  command('SORT', -2, Flag.Derives | Flag.Global, ONE_KEY, (call) => sort(call, true), growth),
  command('SORT_RO', -2, Flag.Reads | Flag.Global, ONE_KEY, (call) => sort(call, false)),
];
