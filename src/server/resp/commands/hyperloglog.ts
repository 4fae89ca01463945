import { Span } from '../../../engine/collections/span.js';
import type { Call } from '../call.js';
import { ALL_KEYS, type Command, command, Flag, type Handler, ONE_KEY } from '../command.js';
import {
  bitOfRegister,
  encode,
  estimate,
  isDense,
  mergeInto,
  readRegister,
  registerOf,
  Sketch,
  writeRegister,
} from '../sketch.js';
import { NEVER } from './expiry-options.js';

const registers = new Uint8Array(Sketch.Registers);

/** Fills `registers` with the union of all the command's keys. */
function loadUnion(call: Call): void {
  const { strings } = call.data;
  registers.fill(0);
  for (let number = 0; number < call.job.keyCount; number++) {
    const key = call.key(number);
    if (strings.find(key) === undefined) continue;
    mergeInto(registers, strings.read(key, 0, Math.min(strings.length(key), Sketch.MaxBytes + 1)));
  }
}

function store(call: Call): void {
  const { data } = call;
  const old = data.find(call.key());
  if (old !== undefined) data.keep(data.shardOf(call.key()), old);
  data.putString(call.key(), Span.of(encode(registers)), old?.expiresAt ?? NEVER);
}

/** Touches two bytes for each element, and not the whole sketch. */
function addToDense(call: Call, header: Buffer): void {
  const { strings } = call.data;
  for (let index = 2; index < call.count; index++) {
    const [register, value] = registerOf(call.name(index));
    const bit = bitOfRegister(register);
    const bytes = strings.read(call.key(), bit >> 3, (bit & 7) > 2 ? 2 : 1);
    if (readRegister(bytes, bit & 7) >= value) continue;
    writeRegister(bytes, bit & 7, value);
    strings.write(call.key(), bit >> 3, Span.of(bytes));
  }
  if (call.data.hasChanged && header[Sketch.StaleAt] < 0x80) strings.write(call.key(), Sketch.StaleAt, Span.of('\x80'));
}

function addToSparse(call: Call, isNew: boolean): void {
  loadUnion(call);
  let hasRisen = false;
  for (let index = 2; index < call.count; index++) {
    const [register, value] = registerOf(call.name(index));
    hasRisen ||= registers[register] < value;
    registers[register] = Math.max(registers[register], value);
  }
  if (hasRisen || isNew) store(call);
}

function add(call: Call): void {
  const { strings } = call.data;
  const isNew = strings.find(call.key()) === undefined;
  const header = strings.read(call.key(), 0, Sketch.HeaderBytes);
  if (!isNew && isDense(header, strings.length(call.key()))) addToDense(call, header);
  else addToSparse(call, isNew);
  call.reply.boolean(call.data.hasChanged);
}

function count(call: Call): void {
  loadUnion(call);
  call.reply.integer(estimate(registers));
}

function merge(call: Call): void {
  loadUnion(call);
  store(call);
  call.recordValue(call.key());
  call.reply.ok();
}

const growth: Handler = (call) => call.room.need(call.key(), 8, Sketch.DenseBytes);

export const HYPERLOGLOG_COMMANDS: readonly Command[] = [
  command('PFADD', -2, Flag.Stores, ONE_KEY, add, growth),
  command('PFCOUNT', -2, Flag.Reads, ALL_KEYS, count),
  command('PFMERGE', -2, Flag.Writes | Flag.Allocates, ALL_KEYS, merge, growth),
];
