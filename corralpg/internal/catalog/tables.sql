-- Returns a Table as JSON for each relation in $2, or if that is null for every user's table. $1 is the publication.
-- It reads only the catalog's own tables, since views such as pg_publication_tables wait for a migration's locks.
with recursive
listed as (
	select r.prrelid as oid
	from pg_publication_rel r
	join pg_publication p on p.oid = r.prpubid
	where p.pubname = $1::name and r.prqual is null and r.prattrs is null
),
part as (
	select c.oid as root, c.oid, c.relkind, c.relpersistence, c.relreplident,
		c.oid in (select oid from listed) as published
	from pg_class c
	where c.oid = any($2::oid[])
		or $2::oid[] is null and c.oid >= 16384 and c.relkind in ('r', 'p') and c.relpersistence <> 't'
			and not c.relispartition
	union all
	select part.root, c.oid, c.relkind, c.relpersistence, c.relreplident,
		part.published or c.oid in (select oid from listed)
	from part
	join pg_inherits i on i.inhparent = part.oid
	join pg_class c on c.oid = i.inhrelid and c.relispartition
),
family as (
	select root, json_agg(oid::bigint order by oid) as parts,
		bool_and(published) as published,
		bool_or(relpersistence <> 'p' or relkind = 'f') as unlogged
	from part
	group by root
),
keyed as (
	select part.root, a.attname, bool_or(k.valid) as valid
	from part, lateral (
		select unnest(indkey[0:indnkeyatts - 1]), indisvalid from pg_index where indrelid = part.oid
		union all
		select unnest(conkey), true from pg_constraint where conrelid = part.oid and contype = 'f'
	) k(attnum, valid), pg_attribute a
	where a.attrelid = part.oid and a.attnum = k.attnum
	group by part.root, a.attname
),
-- The keyed columns that some part's replica identity lacks.
lacking as (
	select distinct keyed.root, keyed.attname
	from keyed
	join part on part.root = keyed.root and part.relkind = 'r' and part.relreplident <> 'f'
	where not exists (
		select from pg_index i
		join pg_attribute a on a.attrelid = i.indrelid and a.attnum = any (i.indkey[0:i.indnkeyatts - 1])
		where i.indrelid = part.oid and a.attname = keyed.attname
			and case part.relreplident when 'd' then i.indisprimary else i.indisreplident end)
),
columns as (
	select family.root, json_object_agg(a.attname, json_build_object(
		'Quoted', quote_ident(a.attname),
		'Indexed', keyed.root is not null,
		'IndexIsValid', keyed.valid,
		'HasOldValues', lacking.root is null,
		'LeadsIndex', led.is_unique is not null,
		'Unique', led.is_unique,
		'IsPartitionKey', (select partnatts = 1 and partattrs[0] = a.attnum from pg_partitioned_table
			where partrelid = family.root),
		'Enum', case when base.typtype = 'e' then base.oid::bigint end,
		'EnumArray', case when base.typtype = 'e' then base.typarray::bigint end,
		'Class', case
			when a.attgenerated <> '' then ''
			when base.oid in ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) then 'integer'
			when base.oid = 'uuid'::regtype then 'uuid'
			when current_setting('server_encoding') <> 'UTF8' then ''
			when base.oid in ('text'::regtype, 'varchar'::regtype) and l.collisdeterministic then 'text'
			when base.typtype = 'e' then 'text'
			else ''
		end
	)) as columns
	from family
	join pg_attribute a on a.attrelid = family.root and a.attnum > 0 and not a.attisdropped
	join pg_type t on t.oid = a.atttypid
	join pg_type base on base.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
	left join pg_collation l on l.oid = a.attcollation
	left join keyed on keyed.root = family.root and keyed.attname = a.attname
	left join lacking on lacking.root = family.root and lacking.attname = a.attname
	cross join lateral (
		select bool_or(indisunique and indnkeyatts = 1) from pg_index
		where indrelid = family.root and indkey[0] = a.attnum and indisvalid and indpred is null
	) led(is_unique)
	where keyed.root is not null or $2::oid[] is not null
	group by family.root
)
select json_build_object(
	'OID', c.oid::bigint,
	'Name', format('%I.%I', n.nspname, c.relname),
	'Kind', c.relkind,
	'Parts', family.parts,
	'Published', family.published,
	'Unlogged', family.unlogged,
	'Columns', columns.columns
)
from family
join pg_class c on c.oid = family.root
join pg_namespace n on n.oid = c.relnamespace
left join columns on columns.root = family.root
order by n.nspname, c.relname
