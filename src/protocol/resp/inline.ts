import { ProtocolError } from './request.js';

const BLANKS = /[ \t\r\n\v\f]*/y;
/** Bare text, then at most one quoted part, which must end the word. */
const WORD = /([^ \t\r\n"']*)(?:"((?:\\.|[^"\\])*)"|'((?:\\'|\\(?!')|[^'\\])*)')?(?=[ \t\r\n\v\f]|$)/sy;
const ESCAPES: Record<string, string> = { n: '\n', r: '\r', t: '\t', b: '\b', a: '\x07' };

/** The words of a command typed by hand, with the quoting rules of redis-cli. */
export function splitInline(line: string): string[] {
  const words: string[] = [];
  for (let at = 0; ; at = WORD.lastIndex) {
    BLANKS.lastIndex = at;
    BLANKS.test(line);
    if (BLANKS.lastIndex === line.length) return words;
    WORD.lastIndex = BLANKS.lastIndex;
    const match = WORD.exec(line);
    if (match === null) throw new ProtocolError('unbalanced quotes in request');
    const [, bare, doubleQuoted = '', singleQuoted = ''] = match;
    words.push(bare + doubleQuoted.replace(/\\(x[0-9a-fA-F]{2}|.)/gs, unescaped) + singleQuoted.replaceAll("\\'", "'"));
  }
}

function unescaped(_: string, code: string): string {
  return code.length === 3 ? String.fromCharCode(Number.parseInt(code.slice(1), 16)) : (ESCAPES[code] ?? code);
}
