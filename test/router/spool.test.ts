import { appendFileSync, mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { EPOCH_KEY } from '../../src/core/token.js';
import { Spool } from '../../src/routing/spool.js';
import { scratchFolder } from '../support/scratch.js';

const folder = scratchFolder();
const SERVER = 'memcached://a:11211';
const journal = async (label = SERVER) => (await Spool.open(folder())).journalFor(label);
const spoolFile = () => join(folder(), readdirSync(folder()).find((name) => name.endsWith('.spool')) ?? 'none');

describe('the spool', () => {
  it('gives back what was recorded, in order and for that server alone, without a close', async () => {
    const first = await journal();
    await Promise.all([first.record(['a', '{a}']), first.record(['line\nbreak \x00\xff'])]);
    await first.record(['a', '{a}']);
    expect((await journal()).owed()).toEqual(['line\nbreak \x00\xff', 'a', '{a}']);
    expect((await journal('memcached://a-11211')).owed()).toEqual([]);
  });

  it('forgets what was delivered, but not what came straight after', async () => {
    const spool = await Spool.open(folder());
    const first = spool.journalFor(SERVER);
    await first.record(['old']);
    first.clear();
    await first.record(['new']);
    expect((await journal()).owed()).toEqual(['new']);
    first.clear();
    await spool.close();
    expect(readdirSync(folder())).toEqual([]);
  });

  it('passes over a line that a crash cut short, and can be added to afterwards', async () => {
    await (await journal()).record(['a']);
    appendFileSync(spoolFile(), '["b","c');
    await (await journal()).record(['d']);
    expect((await journal()).owed()).toEqual(['a', 'd']);
  });

  it('takes a damaged file for every key, and refuses a later format', async () => {
    await (await journal()).record(['a']);
    appendFileSync(spoolFile(), '\0\0\0\n["b"]\n');
    expect((await journal()).owed()).toEqual([EPOCH_KEY]);
    writeFileSync(spoolFile(), '{"format":2}\n');
    await expect(journal()).rejects.toThrow('written by a later memlease');
  });

  it('stays bounded while the same keys come again', async () => {
    const first = await journal();
    const keys = Array.from({ length: 10 }, (_, index) => `${index}`.repeat(100_000));
    for (let round = 0; round < 20; round++) await first.record(keys);
    expect(statSync(spoolFile()).size).toBeLessThan(8_000_000);
    expect((await journal()).owed()).toEqual(keys);
  });

  it('rejects while it cannot write, and catches up when it can', async () => {
    const first = await journal();
    rmSync(folder(), { recursive: true });
    await expect(first.record(['a'])).rejects.toThrow('ENOENT');
    mkdirSync(folder());
    await first.record(['b']);
    expect((await journal()).owed()).toEqual(['a', 'b']);
  });

  it('is held by one running process', async () => {
    writeFileSync(join(folder(), 'lock'), `${process.ppid}\n`);
    await expect(journal()).rejects.toThrow(`process ${process.ppid} is using it`);
  });
});
