import pg from 'pg';
import { checkFormat } from '../format.js';
import { misconfigured } from '../peers.js';
import { PUBLICATION, RESULT_SETTINGS } from './server.js';

const OLDEST_VERSION = 140_000;

// Roles are shared by all databases, so changes to them fire no event trigger. Nor does REASSIGN OWNED.
const STATE = `
  SELECT current_setting('server_version_num')::int AS version, current_setting('wal_level') AS "walLevel",
    current_setting('max_wal_senders')::int AS senders, current_setting('synchronous_standby_names') AS standbys,
    current_setting('application_name') AS application, current_user AS role, pg_is_in_recovery() AS standby,
    (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user) OR EXISTS (
      SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'member')) AS replicates,
    EXISTS (SELECT FROM pg_publication WHERE pubname = '${PUBLICATION}'
      AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot)
    AND (SELECT count(*) FROM pg_event_trigger WHERE evtname IN ('memlease_ddl', 'memlease_drop') AND evtenabled = 'A') = 2
      AS prepared,
    md5(concat(
      (SELECT string_agg(concat_ws(' ', oid, rolname, rolsuper, rolinherit, rolbypassrls), ',' ORDER BY oid) FROM pg_roles),
      (SELECT string_agg(m::text, ',' ORDER BY m::text) FROM pg_auth_members m),
      (SELECT string_agg(s::text, ',' ORDER BY s::text) FROM pg_db_role_setting s),
      ARRAY(SELECT DISTINCT relowner FROM pg_class WHERE relpersistence <> 't' ORDER BY 1),
      (SELECT datdba FROM pg_database WHERE datname = current_database()),
      ${RESULT_SETTINGS})) AS fingerprint`;

/** Throws the fix for anything that stops the tailer, and otherwise gives a digest of the roles and settings. */
export async function inspect(control: pg.Pool): Promise<string> {
  const [state] = (await control.query(STATE)).rows;
  if (state.version < OLDEST_VERSION) throw misconfigured('PostgreSQL is older than 14', 'upgrade it');
  if (state.standby) throw misconfigured('this server is a standby', 'give --database the URL of the primary');
  if (state.walLevel !== 'logical') {
    throw misconfigured(
      `wal_level is ${state.walLevel}`,
      'ALTER SYSTEM SET wal_level = logical; then restart PostgreSQL',
    );
  }
  if (state.senders === 0) {
    throw misconfigured('max_wal_senders is 0', 'ALTER SYSTEM SET max_wal_senders = 10; then restart PostgreSQL');
  }
  if (!state.replicates) throw misconfigured(`${state.role} may not read the log`, grantReplication(state.role));
  if (couldBeSynchronous(state.standbys, state.application)) {
    // Commits would wait for our acknowledgement, which waits for them to be visible.
    const problem = `synchronous_standby_names (${state.standbys}) would make the tailer a synchronous standby`;
    throw misconfigured(problem, `list the real standbys by name, without * or ${state.application}`);
  }
  await checkSchemaFormat(control);
  if (!state.prepared) {
    throw misconfigured('the database is not set up', 'run memlease tail --database URL --setup as a superuser');
  }
  return state.fingerprint;
}

export async function checkSchemaFormat(connection: pg.Pool | pg.Client): Promise<void> {
  const { rows } = await connection.query(
    "SELECT obj_description(oid, 'pg_namespace') AS comment FROM pg_namespace WHERE nspname = 'memlease'",
  );
  for (const { comment } of rows) checkFormat('the schema memlease', comment);
}

export function grantReplication(role: string): string {
  return `ALTER ROLE ${pg.escapeIdentifier(role)} REPLICATION;`;
}

function couldBeSynchronous(standbys: string, application: string): boolean {
  return (
    standbys.includes('*') ||
    standbys
      .toLowerCase()
      .split(/[\s,()"]+/)
      .includes(application.toLowerCase() || '*')
  );
}
