-- Returns as JSON the table that each relation goes by, and what the session's role may know of that. $1 has the
-- relations' schemas, and $2 their names.
with recursive
above as (
	select n.nspname, c.relname, c.oid, c.relispartition, false as is_part
	from unnest($1::name[], $2::name[]) wanted(schema, name)
	join pg_namespace n on n.nspname = wanted.schema
	join pg_class c on c.relnamespace = n.oid and c.relname = wanted.name
	union all
	select above.nspname, above.relname, c.oid, c.relispartition, true
	from above
	join pg_inherits i on i.inhrelid = above.oid and above.relispartition
	join pg_class c on c.oid = i.inhparent
),
roots as materialized (
	select c.oid,
		has_table_privilege(c.oid, 'select') and has_schema_privilege(n.oid, 'usage') and not c.relrowsecurity as readable,
		(select json_object_agg(attname, case when n_distinct < 0 then -n_distinct * c.reltuples else n_distinct end)
			from pg_stats where schemaname = n.nspname and tablename = c.relname) as distinct_values
	from pg_class c
	join pg_namespace n on n.oid = c.relnamespace
	where c.oid = any (array(select oid from above where not relispartition))
)
select json_build_object('Schema', nspname, 'Name', relname, 'Root', oid::bigint, 'IsPartition', is_part,
	'Readable', readable, 'Distinct', distinct_values)
from above join roots using (oid)
