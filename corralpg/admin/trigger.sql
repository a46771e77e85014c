DECLARE
	created oid[];
	part record;
BEGIN
	-- Return if the command cannot change what a query of published tables gives.
	IF tg_event = 'sql_drop' THEN
		IF tg_tag = 'ALTER TABLE'
			OR NOT EXISTS (SELECT FROM pg_event_trigger_dropped_objects() WHERE original AND NOT is_temporary) THEN
			RETURN;
		END IF;
		-- To drop a partition, or a table that a foreign key joins to another, locks that other table.
		IF tg_tag = 'DROP TABLE'
			AND NOT EXISTS (SELECT FROM pg_event_trigger_dropped_objects() WHERE object_type IN ('publication relation', 'view'))
			AND NOT EXISTS (SELECT FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
				WHERE l.pid = pg_backend_pid() AND l.mode = 'AccessExclusiveLock' AND c.oid IN ({{.Published}})) THEN
			RETURN;
		END IF;
	ELSE
		IF tg_tag IN ('COMMENT', 'CREATE STATISTICS', 'REFRESH MATERIALIZED VIEW', 'REINDEX')
			OR NOT EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp') THEN
			RETURN;
		END IF;
		-- That is so of a table by itself that is not published, unless the search_path lets it take another's place.
		IF NOT EXISTS (
			SELECT FROM pg_event_trigger_ddl_commands() d
			LEFT JOIN pg_index i ON i.indexrelid = d.objid
			LEFT JOIN pg_class c ON c.oid = coalesce(i.indrelid, d.objid) AND d.classid = 'pg_class'::regclass
			WHERE c.oid IS NULL OR c.relkind NOT IN ('r', 'S')
				OR EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
					WHERE r.prrelid = c.oid AND p.pubname = '{{.Name}}')
				OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid OR inhparent = c.oid)
				OR EXISTS (SELECT FROM pg_class WHERE relname = c.relname AND oid <> c.oid AND relpersistence <> 't')
		) THEN
			RETURN;
		END IF;
		created := ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands() WHERE command_tag = 'CREATE TABLE');
	END IF;

	PERFORM pg_logical_emit_message(true, '{{.Name}}', '{{.Message}}');

	-- PostgreSQL refuses UPDATE and DELETE on a published table that has no usable replica identity, as when its primary key
	-- has just been dropped. Give it one, or else stop publishing it. A new partition gets its parent's FULL.
	IF current_setting('{{.Name}}.mending', true) = 'on' THEN
		RETURN;
	END IF;
	PERFORM set_config('{{.Name}}.mending', 'on', true);
	FOR part IN
		SELECT c.oid::regclass AS name, {{.HasVirtualColumn}} AS refuses_full, {{.HasPrimaryKey}} AS has_key,
			coalesce(pg_partition_root(c.oid), c.oid::regclass) AS root
		FROM pg_class c
		WHERE c.oid IN ({{.Published}}) AND c.relkind = 'r' AND c.relpersistence = 'p' AND (NOT {{.HasIdentity}}
			OR c.oid = ANY (created) AND (SELECT relreplident FROM pg_class WHERE oid = pg_partition_root(c.oid)) = 'f')
	LOOP
		IF NOT part.refuses_full THEN
			EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', part.name);
			RAISE NOTICE '{{.Name}}: set REPLICA IDENTITY FULL on %', part.name;
		ELSIF part.has_key THEN
			EXECUTE format('ALTER TABLE %s REPLICA IDENTITY DEFAULT', part.name);
			RAISE NOTICE '{{.Name}}: set REPLICA IDENTITY DEFAULT on %', part.name;
		ELSIF part.root IN ({{.Published}}) THEN
			EXECUTE format('ALTER PUBLICATION {{.Name}} DROP TABLE ONLY %s', part.root);
			RAISE WARNING '{{.Name}}: stopped publishing %, since % has no usable replica identity', part.root, part.name;
		END IF;
	END LOOP;
	PERFORM set_config('{{.Name}}.mending', 'off', true);
END
