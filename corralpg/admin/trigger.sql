DECLARE
	only_tables boolean; -- the command is about nothing but tables, their indexes and the like
	named oid[] := '{}';
	touched oid[];
	part record;
	listed regclass;
BEGIN
	IF current_setting('{{.Mending}}', true) = 'on' THEN
		RETURN;
	END IF;

	-- A concurrent build commits its index long before it ends, and if it fails, REINDEX finishes it with no event.
	IF tg_event = 'ddl_command_start' THEN
		IF current_query() ~* 'concurrently' THEN
			PERFORM pg_logical_emit_message(true, '{{.Name}}', '{{.CatalogMessage}}');
		END IF;
		RETURN;
	END IF;

	-- 1. Find what the command did. It is null if it did nothing, or only to temporary objects.
	IF tg_event = 'sql_drop' THEN
		SELECT bool_and(object_type IN ('table', 'table column', 'table constraint', 'default value', 'index', 'sequence',
			'materialized view') OR NOT original AND object_type IN ('type', 'toast table', 'trigger', 'rule', 'statistics object'))
		INTO only_tables
		FROM pg_event_trigger_dropped_objects()
		HAVING bool_or(original AND NOT is_temporary);
	ELSIF tg_tag NOT IN ('COMMENT', 'CREATE STATISTICS', 'REFRESH MATERIALIZED VIEW', 'REINDEX') THEN
		SELECT bool_and(object_type IN ('table', 'table column', 'table constraint', 'index', 'sequence', 'materialized view')),
			array_agg(objid)
		INTO only_tables, named
		FROM pg_event_trigger_ddl_commands()
		WHERE schema_name IS DISTINCT FROM 'pg_temp';
	END IF;
	IF only_tables IS NULL THEN
		RETURN;
	END IF;

	-- 2. Find the published tables that it has changed, or whose partitions or keys it has. It has locked most of them.
	touched := ARRAY(
		SELECT c.oid FROM pg_class c
		WHERE c.relkind IN ('r', 'p') AND c.oid = ANY (named || ARRAY(
			SELECT indrelid FROM pg_index WHERE indexrelid = ANY (named)
			UNION
			SELECT relation FROM pg_locks
			WHERE pid = pg_backend_pid() AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock')
		)) AND EXISTS ({{.Listed}}));

	-- 3. Tell the feed, unless there are none. A new name matters too if the search_path lets it take another table's place.
	-- Under a stricter isolation, these queries may not see that a table has been published.
	IF only_tables AND touched = '{}' AND current_setting('transaction_isolation') = 'read committed' AND NOT EXISTS (
		SELECT FROM pg_class c JOIN pg_class other ON other.relname = c.relname AND other.oid <> c.oid
		WHERE c.oid = ANY (named) AND c.relkind NOT IN ('i', 'I') AND other.relpersistence <> 't'
	) THEN
		RETURN;
	END IF;
	PERFORM pg_logical_emit_message(true, '{{.Name}}', '{{.DDLMessage}} ' || tg_tag);

	-- 4. PostgreSQL refuses UPDATE and DELETE on a published table that has no usable replica identity, as when its primary
	-- key has just been dropped. Give it one, or else stop publishing it. Also give a new partition its parent's FULL.
	PERFORM set_config('{{.Mending}}', 'on', true);
	FOR part IN
		SELECT c.oid, c.oid::regclass AS name, i.works,
			CASE WHEN NOT {{.RefusesFull}} THEN 'FULL' WHEN {{.HasPrimaryKey}} THEN 'DEFAULT' END AS identity
		FROM pg_class c, LATERAL (SELECT {{.HasIdentity}}) i(works)
		WHERE c.oid = ANY (touched) AND c.relkind = 'r' AND c.relpersistence = 'p' AND (NOT i.works
			OR tg_tag = 'CREATE TABLE' AND c.oid = ANY (named)
				AND (SELECT relreplident FROM pg_class WHERE oid = pg_partition_root(c.oid)) = 'f')
	LOOP
		BEGIN
			IF part.identity IS NOT NULL THEN
				EXECUTE format('ALTER TABLE %s REPLICA IDENTITY %s', part.name, part.identity);
				RAISE NOTICE '{{.Name}}: set REPLICA IDENTITY % on %', part.identity, part.name;
				CONTINUE;
			END IF;
		EXCEPTION WHEN OTHERS THEN
			RAISE WARNING '{{.Name}}: cannot set the replica identity of %: %', part.name, SQLERRM;
		END;
		CONTINUE WHEN part.works;
		FOR listed IN SELECT l.prrelid FROM (SELECT part.oid) c, LATERAL ({{.Listed}}) l LOOP
			EXECUTE format('ALTER PUBLICATION {{.Name}} DROP TABLE ONLY %s', listed);
			RAISE WARNING '{{.Name}}: stopped publishing %, since % has no usable replica identity', listed, part.name;
		END LOOP;
	END LOOP;
	PERFORM set_config('{{.Mending}}', 'off', true);
END
