import mysql from 'mysql2';
import { checkFormat } from '../format.js';
import { misconfigured } from '../peers.js';
import { CONTROL_TABLE, type Query, variablesOf } from './server.js';

/** The last three exist on MySQL only. */
const REQUIRED_SETTINGS: Record<string, string> = {
  binlog_format: 'ROW',
  binlog_row_image: 'FULL',
  binlog_row_metadata: 'FULL',
  binlog_transaction_compression: 'OFF',
  binlog_row_value_options: '',
  binlog_order_commits: 'ON',
};
const OTHER_SETTINGS = ['log_bin', 'gtid_mode', 'log_slave_updates', 'log_replica_updates', 'read_only', 'version'];
/** Without these, information_schema hides views, triggers and foreign keys, and says nothing of it. */
const DATABASE_PRIVILEGES = ['SELECT', 'SHOW VIEW', 'TRIGGER', 'REFERENCES'];

export interface ServerFacts {
  isMariaDb: boolean;
  /** A replica, or a server that is read-only: the tailer writes nothing to it. */
  readOnly: boolean;
}

/** Throws the fix for any setting under which the log would miss a change. */
export async function checkSettings(query: Query): Promise<ServerFacts> {
  const names = [...Object.keys(REQUIRED_SETTINGS), ...OTHER_SETTINGS];
  const settings = variablesOf(await query('SHOW GLOBAL VARIABLES WHERE Variable_name IN (?)', [names]));
  if (settings.log_bin !== 'ON') throw misconfigured('the binary log is off', 'start the server with --log-bin');
  for (const [name, wanted] of Object.entries(REQUIRED_SETTINGS)) {
    if ((settings[name] ?? wanted) === wanted) continue;
    const fix = `SET GLOBAL ${name} = '${wanted}'; put it in the server's option file too, and reconnect the writers`;
    throw misconfigured(`${name} is ${settings[name]}`, fix);
  }
  if ((settings.gtid_mode ?? 'ON') !== 'ON') {
    throw misconfigured('gtid_mode is not ON', 'start the server with --gtid-mode=ON --enforce-gtid-consistency=ON');
  }
  const isMariaDb = /mariadb/i.test(settings.version ?? '');
  const { slaves_running: replicating = '0' } = variablesOf(await query("SHOW GLOBAL STATUS LIKE 'Slaves_running'"));
  const readOnly = settings.read_only !== 'OFF' || replicating !== '0';
  if ((readOnly || !isMariaDb) && (settings.log_replica_updates ?? settings.log_slave_updates) !== 'ON') {
    throw misconfigured(
      'replicated changes are left out of the binary log',
      'start the server with --log-slave-updates',
    );
  }
  return { isMariaDb, readOnly };
}

export async function checkTableFormat(query: Query): Promise<void> {
  const rows = await query(
    'SELECT TABLE_COMMENT AS comment FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = ?',
    [CONTROL_TABLE],
  );
  for (const { comment } of rows) checkFormat(`the table ${CONTROL_TABLE}`, comment);
}

export async function checkPrivileges(query: Query, { readOnly }: ServerFacts): Promise<void> {
  const [{ user, db }] = await query('SELECT CURRENT_USER() AS user, DATABASE() AS db');
  const grants = (await query('SHOW GRANTS')).map((row) =>
    /^GRANT (.+?) ON (\S+|`.+?`\.\S+) TO /.exec(Object.values(row)[0]),
  );
  const at = user.lastIndexOf('@');
  const account = `${mysql.escape(user.slice(0, at))}@${mysql.escape(user.slice(at + 1))}`;
  const database = mysql.escapeId(db, true);
  const missing = (privileges: string[], ...scopes: string[]): string[] => {
    const held = grants.flatMap((grant) =>
      grant && scopes.includes(grant[2].replaceAll('\\', '')) ? grant[1].split(', ') : [],
    );
    const has = (name: string): boolean =>
      held.includes(name) || (name === 'REPLICATION CLIENT' && held.includes('BINLOG MONITOR'));
    return held.includes('ALL PRIVILEGES') || privileges.every(has)
      ? []
      : [`GRANT ${privileges.join(', ')} ON ${scopes.at(-1)} TO ${account};`];
  };
  const fixes = [
    ...missing(['REPLICATION SLAVE', 'REPLICATION CLIENT'], '*.*'),
    ...missing(DATABASE_PRIVILEGES, '*.*', `${database}.*`),
    ...missing(readOnly ? [] : ['INSERT', 'UPDATE'], '*.*', `${database}.*`, `${database}.\`${CONTROL_TABLE}\``),
  ];
  if (fixes.length > 0) throw misconfigured(`${user} lacks privileges`, fixes.join(' '));
}
