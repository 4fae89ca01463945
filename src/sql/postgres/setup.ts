import pg from 'pg';
import { MemleaseError } from '../../core/errors.js';
import { FORMAT_MARK } from '../format.js';
import { misconfigured } from '../peers.js';
import type { SetupOptions } from '../tail/commit-log.js';
import { checkSchemaFormat } from './checks.js';
import { MESSAGE } from './pgoutput.js';
import { clientConfig, explained, PUBLICATION, slotName } from './server.js';

const { escapeIdentifier, escapeLiteral } = pg;
const LOCK_NOT_AVAILABLE = '55P03';
const LOCK_ATTEMPTS = 20;

// A published table without a replica identity refuses updates, and so does one whose identity takes in a column
// that some publication leaves out: by a column list or, from version 18, because it is generated.
const PUBLISHABLE = `SELECT c.oid AS relation, c.relreplident AS identity,
  EXISTS (SELECT FROM pg_catalog.pg_publication_rel r JOIN pg_catalog.pg_publication p ON p.oid = r.prpubid
    WHERE r.prrelid = c.oid AND p.pubname = '${PUBLICATION}') AS published,
  NOT EXISTS (SELECT FROM pg_catalog.pg_publication_rel r WHERE pg_catalog.to_jsonb(r) ->> 'prattrs' IS NOT NULL
    AND r.prrelid = ANY (c.oid || ARRAY(SELECT relid::oid FROM pg_catalog.pg_partition_ancestors(c.oid))) OFFSET 0)
  AND NOT EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''
    AND pg_catalog.current_setting('server_version_num')::int >= 180000) AS safe
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'r' AND c.relpersistence = 'p' AND c.oid >= 16384 AND n.nspname <> 'memlease'`;

const OBJECTS = [
  // In one text they commit together, so the schema is never there without its mark.
  `CREATE SCHEMA IF NOT EXISTS memlease; COMMENT ON SCHEMA memlease IS '${FORMAT_MARK}'`,
  `CREATE TABLE IF NOT EXISTS memlease.columns (
  schema_name name, table_name name, column_name name, PRIMARY KEY (schema_name, table_name, column_name))`,
  `CREATE TABLE IF NOT EXISTS memlease.identities (relation regclass PRIMARY KEY, identity "char", index_name name)`,
  'GRANT USAGE ON SCHEMA memlease TO PUBLIC',
  'GRANT SELECT ON memlease.columns TO PUBLIC',
  `CREATE OR REPLACE VIEW memlease.tables AS ${PUBLISHABLE}`,
  `CREATE OR REPLACE VIEW memlease.restorations AS SELECT relation, nspname, relname,
  format('ALTER TABLE %I.%I REPLICA IDENTITY %s', nspname, relname, CASE identity WHEN 'n' THEN 'NOTHING'
    WHEN 'i' THEN 'USING INDEX ' || quote_ident(index_name) ELSE 'DEFAULT' END) AS statement
FROM memlease.identities JOIN pg_class c ON c.oid = relation JOIN pg_namespace n ON n.oid = relnamespace
WHERE relreplident = 'f' AND identity <> 'f'
  AND (identity <> 'i' OR EXISTS (SELECT FROM pg_class i WHERE i.relname = index_name AND i.relnamespace = n.oid))`,
  `CREATE OR REPLACE PROCEDURE memlease.publish(target regclass) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  INSERT INTO memlease.identities SELECT oid, relreplident,
      (SELECT relname FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = target AND indisreplident)
    FROM pg_class WHERE oid = target ON CONFLICT DO NOTHING;
  EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', target);
  IF NOT (SELECT published FROM memlease.tables WHERE relation = target) THEN
    EXECUTE format('ALTER PUBLICATION ${PUBLICATION} ADD TABLE ONLY %s', target);
  END IF;
END $$`,
  'REVOKE ALL ON PROCEDURE memlease.publish FROM PUBLIC',
  `CREATE OR REPLACE FUNCTION memlease.on_ddl() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE t record;
BEGIN
  IF tg_event = 'sql_drop' THEN
    PERFORM FROM pg_event_trigger_dropped_objects() WHERE original AND NOT is_temporary;
  ELSE
    PERFORM FROM pg_event_trigger_ddl_commands()
      WHERE schema_name IS DISTINCT FROM 'pg_temp' AND command_tag <> 'REFRESH MATERIALIZED VIEW';
  END IF;
  IF NOT FOUND THEN RETURN; END IF;
  PERFORM pg_logical_emit_message(true, '${MESSAGE.schema}', '');
  BEGIN
    IF tg_event = 'sql_drop' THEN
      DELETE FROM memlease.identities WHERE relation IN (SELECT objid FROM pg_event_trigger_dropped_objects());
      RETURN;
    END IF;
    FOR t IN SELECT * FROM memlease.tables WHERE relation = ANY (ARRAY(
      SELECT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass
      UNION SELECT coalesce(relid, prrelid)::oid FROM pg_publication_rel r LEFT JOIN pg_partition_tree(prrelid) ON true
        WHERE tg_tag LIKE '% PUBLICATION' AND prpubid <> (SELECT oid FROM pg_publication WHERE pubname = '${PUBLICATION}')))
    LOOP
      IF t.published AND (t.identity <> 'f' OR NOT t.safe) THEN
        EXECUTE format('ALTER PUBLICATION ${PUBLICATION} DROP TABLE ONLY %s', t.relation::regclass);
        EXECUTE coalesce((SELECT statement FROM memlease.restorations WHERE relation = t.relation), '');
      ELSIF t.safe AND NOT t.published AND tg_tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO') THEN
        CALL memlease.publish(t.relation);
      END IF;
    END LOOP;
  EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'memlease could not update its publication: %', SQLERRM;
  END;
END $$`,
];

const TRIGGERS = { memlease_ddl: 'ddl_command_end', memlease_drop: 'sql_drop' };

/** Each statement commits alone, and the database is sound after every one. */
export async function setUp(options: SetupOptions): Promise<string[]> {
  const client = new pg.Client(clientConfig(options.url)).on('error', () => {});
  try {
    await client.connect();
    const chosen = await chosenColumns(client, options.columns ?? []);
    // The application's queries queue behind a statement that waits for a lock, so none waits long.
    await client.query("SET search_path = pg_catalog; SET lock_timeout = '250ms'");
    await checkSchemaFormat(client);
    const statements = await (options.undo ? undoStatements(client) : setupStatements(client, chosen, options));
    if (!options.dryRun) for (const statement of statements) await runPatiently(client, statement);
    return statements;
  } catch (error) {
    throw explained(error, 'run --setup with the URL of a superuser; the tailer itself needs only REPLICATION');
  } finally {
    await client.end();
  }
}

async function chosenColumns(client: pg.Client, columns: string[]): Promise<string[]> {
  const statements: string[] = [];
  for (const written of columns) {
    const parts = written.split('.');
    const table = parts.slice(0, -1).map(escapeIdentifier).join('.');
    const find = `SELECT nspname, relname, attname FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
      JOIN pg_namespace n ON n.oid = relnamespace WHERE attrelid = to_regclass($1) AND attname = $2`;
    const [found] = table ? (await client.query(find, [table, parts.at(-1)])).rows : [];
    if (!found) throw new MemleaseError('INVALID_OPTION', `there is no column ${written}; write it as table.column`);
    const values = Object.values<string>(found).map(escapeLiteral).join(', ');
    statements.push(`INSERT INTO memlease.columns VALUES (${values}) ON CONFLICT DO NOTHING`);
  }
  return statements;
}

async function setupStatements(client: pg.Client, chosen: string[], { warn }: SetupOptions): Promise<string[]> {
  const publication = await client.query('SELECT FROM pg_publication WHERE pubname = $1', [PUBLICATION]);
  const triggers = (await client.query('SELECT evtname FROM pg_event_trigger')).rows.map((row) => row.evtname);
  const { rows: tables } = await client.query(`SELECT relation::regclass::text AS name, safe
    FROM (${PUBLISHABLE}) t WHERE NOT (published AND identity = 'f') ORDER BY 1`);
  for (const { name } of tables.filter((table) => !table.safe)) {
    warn?.(`${name} will not be cached: publishing all of its columns would make its updates fail`);
  }
  const settings = "(publish = 'insert, update, delete, truncate', publish_via_partition_root = false)";
  return [
    publication.rowCount
      ? `ALTER PUBLICATION ${PUBLICATION} SET ${settings}`
      : `CREATE PUBLICATION ${PUBLICATION} WITH ${settings}`,
    ...OBJECTS,
    ...Object.entries(TRIGGERS).flatMap(([name, event]) => [
      ...(triggers.includes(name)
        ? []
        : [`CREATE EVENT TRIGGER ${name} ON ${event} EXECUTE FUNCTION memlease.on_ddl()`]),
      `ALTER EVENT TRIGGER ${name} ENABLE ALWAYS`,
    ]),
    ...tables.filter((table) => table.safe).map(({ name }) => `CALL memlease.publish(${escapeLiteral(name)})`),
    ...chosen,
    `SELECT pg_catalog.pg_logical_emit_message(true, '${MESSAGE.schema}', '')`,
  ];
}

async function undoStatements(client: pg.Client): Promise<string[]> {
  const { rows } = await client.query(`SELECT oid, to_regclass('memlease.restorations') IS NOT NULL AS recorded
    FROM pg_database WHERE datname = current_database()`);
  const { rows: slots } = await client.query(
    'SELECT slot_name AS name, active FROM pg_replication_slots WHERE starts_with(slot_name::text, $1)',
    [slotName(rows[0].oid, '')],
  );
  if (slots.some((slot) => slot.active)) throw misconfigured('a tailer is running', 'stop it before undoing the setup');
  // Another publication may have come to rely on the full identity.
  const restore = `SELECT statement FROM memlease.restorations WHERE NOT EXISTS (SELECT FROM pg_publication_tables
    WHERE pubname <> '${PUBLICATION}' AND schemaname = nspname AND tablename = relname) ORDER BY 1`;
  return [
    ...slots.map(({ name }) => `SELECT pg_catalog.pg_drop_replication_slot(${escapeLiteral(name)})`),
    `DROP EVENT TRIGGER IF EXISTS ${Object.keys(TRIGGERS).join(', ')}`,
    `DROP PUBLICATION IF EXISTS ${PUBLICATION}`,
    ...(rows[0].recorded ? (await client.query(restore)).rows.map((row) => row.statement) : []),
    'DROP VIEW IF EXISTS memlease.tables, memlease.restorations',
    'DROP TABLE IF EXISTS memlease.columns, memlease.identities',
    'DROP ROUTINE IF EXISTS memlease.on_ddl, memlease.publish',
    'DROP SCHEMA IF EXISTS memlease',
  ];
}

async function runPatiently(client: pg.Client, statement: string): Promise<void> {
  for (let attempt = 1; ; attempt++) {
    try {
      await client.query(statement);
      return;
    } catch (error) {
      if ((error as pg.DatabaseError).code !== LOCK_NOT_AVAILABLE) throw error;
      if (attempt === LOCK_ATTEMPTS) {
        throw misconfigured(`a long transaction blocks ${statement}`, 'run the same command again once it has ended');
      }
      await client.query('SELECT pg_sleep(0.25)');
    }
  }
}
