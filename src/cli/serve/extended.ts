import { invalid } from '../arguments.js';

const PATH = { pattern: /./, rule: 'a path' };

const SUPPORTED = {
  idle_timeout: { pattern: /^\d{1,6}$/, rule: 'a number of seconds' },
  ext_path: { pattern: /^.+:\d+[mg]$/i, rule: 'a path and a size, such as /data/cache:20G' },
  ssl_chain_cert: PATH,
  ssl_key: PATH,
  ssl_ca_cert: PATH,
  ssl_keyformat: { pattern: /^(pem|1)$/i, rule: 'PEM' },
  ssl_ciphers: { pattern: /./, rule: 'a list of ciphers' },
  ssl_verify_mode: { pattern: /^[0-3]$/, rule: '0, 1, 2 or 3' },
  ssl_min_version: { pattern: /^(tlsv1\.)?[23]$/i, rule: '2 (TLS 1.2) or 3 (TLS 1.3)' },
};

/** Options for tuning parts of memcached that tune themselves here, or are not there. */
const NEEDLESS =
  /^(no_)?(modern|maxconns_fast|hash(power|_algorithm|expand)|tail_repair_time|(lru|slab|hot|warm)_\w+|ext_(?!path$)\w+|temporary_ttl|\w+_logbuf_size|read_buf_mem_limit|ssl_(wbuf_size|session_cache|kernel_tls))$/;

export type ExtendedOptions = Partial<Record<keyof typeof SUPPORTED, string>>;

/** memcached's `-o`. */
export function parseExtended(entries: readonly string[]): ExtendedOptions {
  const options: ExtendedOptions = {};
  for (const entry of entries) {
    const name = nameOf(entry);
    if (NEEDLESS.test(name)) continue;
    if (!Object.hasOwn(SUPPORTED, name)) throw invalid(`memcached's -o ${name} is not supported`);
    const { pattern, rule } = SUPPORTED[name as keyof ExtendedOptions];
    const value = entry.slice(name.length + 1);
    if (!pattern.test(value)) throw invalid(`-o ${name} must be ${rule}; got '${value}'`);
    options[name as keyof ExtendedOptions] = value;
  }
  return options;
}

export function needlessAmong(entries: readonly string[]): string[] {
  return entries.map(nameOf).filter((name) => NEEDLESS.test(name));
}

function nameOf(entry: string): string {
  return entry.split('=')[0];
}
