-- Returns the relations that a name in SQL, $1, may stand for: without a schema, those in any. For a table it adds
-- those that inherit from it, and for a partition it returns the table at the top instead.
with recursive
below as (
	select c.oid, c.relispartition
	from parse_ident($1) name
	join pg_class c on c.relname = name[cardinality(name)]::name
	join pg_namespace n on n.oid = c.relnamespace
	where c.relkind in ('r', 'p', 'v', 'm', 'f', 'S') and c.relpersistence <> 't'
		and (cardinality(name) = 1 and n.nspname <> 'information_schema' or n.nspname = name[cardinality(name) - 1]::name)
	union
	select c.oid, c.relispartition
	from below
	join pg_inherits i on i.inhparent = below.oid
	join pg_class c on c.oid = i.inhrelid and not c.relispartition and c.relpersistence <> 't'
),
above as (
	select * from below
	union
	select c.oid, c.relispartition
	from above
	join pg_inherits i on i.inhrelid = above.oid and above.relispartition
	join pg_class c on c.oid = i.inhparent
)
select oid from above where not relispartition
