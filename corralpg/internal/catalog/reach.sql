-- Returns what is of note among all that a statement may use, as JSON. A plan does not show all that: it lacks the
-- functions in LIMIT and VALUES, those that the planner has called itself, and collations.
--
-- $1 has the statement's words, $2 those that it calls, $3 its operators, $4 the search_path, $5 the keywords that return
-- something of the session, and $6 the types that it casts to. Objects from OID 16384 on are users' or extensions'.
with recursive
visible as (
	select oid from pg_namespace where nspname = any ($1::name[] || $4::name[]) or oid = pg_my_temp_schema()
),
-- A 'word' or a 'call' is a name in the statement, and a 'text' one in a function's source. Each step goes from one of
-- those, or from an object, to what that may use.
reached(kind, oid, name) as (
	(
		select 'word', 0::oid, unnest($1::name[])
		union all
		select 'call', 0, unnest($2::name[])
		union all
		select 'cast', oid, '' from pg_type where typname = any ($6::name[] || $2::name[]) and oid >= 16384
		union all
		select 'operator', oid, '' from pg_operator
		where oprname = any ($3::name[]) and oid >= 16384 and oprnamespace in (select oid from visible)
		union all
		select 'function', castfunc, '' from pg_cast where oid >= 16384 and castsource < 16384 and casttarget < 16384
	)
	union
	select next.* from reached r, lateral (
		-- What a name may stand for. A function's text may be run under any search_path.
		select 'relation', c.oid, ''::name from pg_class c
		where r.kind in ('word', 'text') and c.relname = r.name and c.relkind not in ('i', 'I')
			and (c.relnamespace in (select oid from visible) or r.kind = 'text' and c.oid >= 16384 and c.relpersistence <> 't')
		union all
		select 'function', p.oid, '' from pg_proc p
		where r.kind in ('call', 'text') and p.proname = r.name
			and (p.pronamespace in (select oid from visible) or r.kind = 'text')
		union all
		select 'function', p.oid, '' from pg_proc p -- u.f is also f(u)
		where r.kind = 'word' and p.proname = r.name and p.oid >= 16384 and p.pronamespace in (select oid from visible)
			and (select typtype in ('c', 'p') from pg_type where oid = p.proargtypes[0])
		union all
		select 'type', t.oid, '' from pg_type t
		where r.kind = 'word' and t.typname = r.name and t.oid >= 16384 and t.typnamespace in (select oid from visible)
		union all
		select 'collation', l.oid, '' from pg_collation l where r.kind = 'word' and l.collname = r.name

		-- What views, policies and functions in standard SQL use. Unlike pg_depend, their trees have built-in functions too.
		union all
		select part.* from (
			select w.ev_action::text from pg_rewrite w
			where r.kind = 'relation' and w.ev_class = r.oid and (select relkind = 'v' from pg_class where oid = r.oid)
			union all
			select y.polqual::text from pg_policy y
			where r.kind = 'relation' and y.polrelid = r.oid and (select relrowsecurity from pg_class where oid = r.oid)
			union all
			select concat(p.prosqlbody, p.proargdefaults) from pg_proc p
			where r.kind = 'function' and p.oid = r.oid and r.oid >= 16384
		) trees(tree),
		lateral (
			select case field[1] -- an op whose type is name, which is 19, is current_user or the like
					when 'relid' then 'relation' when 'opno' then 'operator' when 'inputcollid' then 'collation'
					when 'op' then 'keyword' when 'resulttype' then 'cast' else 'function' end,
				field[2]::oid, ''::name
			from regexp_matches(tree,
				':(relid|opno|inputcollid|resulttype|funcid|aggfnoid|winfnoid|op(?= \d+ :type 19 )) (\d+)', 'g') field
			union all
			select 'renaming', 0, regexp_replace(alias[1], '\\(.)', '\1', 'g')::name
			from regexp_matches(tree, ':alias \{ALIAS :aliasname ((?:\\.|[^\\ ])+) :colnames \(', 'g') alias

			-- A tree keeps the names that a table and its columns had. A plan then has those for the table's children.
			union all
			select 'outdated', r.oid, ''
			from regexp_matches(tree,
				'(<>|\}) :eref \{ALIAS :aliasname ((?:\\.|[^\\ ])+) :colnames \(((?:\\.|[^\\)])*)\)\} :rtekind 0 :relid (\d+)',
				'g') entry
			join pg_class c on c.oid = entry[4]::oid and c.relhassubclass and r.kind = 'relation'
			where entry[1] = '<>' and regexp_replace(entry[2], '\\(.)', '\1', 'g') <> c.relname or exists (
				select from regexp_matches(entry[3], '"((?:\\.|[^\\"])*)"', 'g') with ordinality was(name, attnum)
				join pg_attribute a on a.attrelid = c.oid and a.attnum = was.attnum and not a.attisdropped
				where regexp_replace(was.name[1], '\\(.)', '\1', 'g') <> a.attname)
		) part

		-- What other functions may use, and an aggregate's or an operator's functions.
		union all
		select 'text', 0, lower(word[1])::name from pg_proc p, regexp_matches(p.prosrc, '\w+', 'g') word
		where r.kind = 'function' and p.oid = r.oid and r.oid >= 16384 and p.probin is null
		union all
		select 'text', 0, word[1]::name from pg_proc p, regexp_matches(p.prosrc, '"([^"]+)"', 'g') word
		where r.kind = 'function' and p.oid = r.oid and r.oid >= 16384 and p.probin is null
		union all
		select 'operator', o.oid, '' from pg_proc p, pg_operator o
		where r.kind = 'function' and p.oid = r.oid and r.oid >= 16384 and o.oid >= 16384 and strpos(p.prosrc, o.oprname) > 0
			and (select prolang <> all ('{12,13}') from pg_proc where oid = o.oprcode) -- neither internal nor C
		union all
		select 'function', d.refobjid, '' from pg_depend d
		where r.kind = 'function' and d.classid = 'pg_proc'::regclass and d.objid = r.oid and d.refclassid = d.classid
		union all
		select 'function', o.oprcode, '' from pg_operator o where r.kind = 'operator' and o.oid = r.oid

		-- The types and collations of columns, and the casts of those types.
		union all
		select part.* from pg_attribute a,
			lateral (values ('type', a.atttypid, ''::name), ('collation', a.attcollation, '')) part(kind, oid, name)
		where r.kind = 'relation' and a.attrelid = r.oid and part.oid >= 16384
		union all
		select part.* from pg_type t, lateral (values
			('type', t.typbasetype, ''::name), ('type', t.typelem, ''), ('relation', t.typrelid, ''),
			('collation', t.typcollation, '')) part(kind, oid, name)
		where r.kind = 'type' and t.oid = r.oid and part.oid >= 16384
		union all
		select 'function', k.castfunc, '' from pg_cast k where r.kind = 'type' and r.oid in (k.castsource, k.casttarget)
	) next
)

-- reach.go says what each kind means.
select json_build_object('Kind', case when c.relpersistence = 't' then 'temporary' when c.relrowsecurity then 'secured'
	else 'partitioned' end, 'Schema', n.nspname, 'Name', c.relname)
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.oid = any (array(select oid from reached where kind = 'relation')) and (c.relpersistence = 't' or c.relrowsecurity
	or c.relkind = 'p' and not exists (
		select from pg_inherits i where i.inhparent = c.oid and (select relkind <> 'p' from pg_class where oid = i.inhrelid)))
union all
select json_build_object('Kind', 'function', 'Schema', n.nspname, 'Name', p.proname, 'BuiltIn', p.oid < 16384,
	'Volatility', p.provolatile, 'Language', (select lanname from pg_language where oid = p.prolang),
	'Source', case when p.oid >= 16384 then p.prosrc end,
	'Generated', p.prokind = 'a'
		or exists (select from pg_depend where classid = 'pg_proc'::regclass and objid = p.oid and deptype = 'i'),
	'Extension', (select e.extname from pg_depend d join pg_extension e on e.oid = d.refobjid
		where d.classid = 'pg_proc'::regclass and d.objid = p.oid and d.deptype = 'e'))
from pg_proc p join pg_namespace n on n.oid = p.pronamespace
where p.oid = any (array(select oid from reached where kind = 'function')) and (p.oid >= 16384 or p.provolatile <> 'i')
union all
select json_build_object('Kind', 'collation', 'Name', collname) from pg_collation
where oid = any (array(select oid from reached where kind = 'collation')) and not collisdeterministic
union all
select json_build_object('Kind', 'truncating', 'Name', typname) from pg_type
where oid = any (array(select oid from reached where kind = 'cast' and oid >= 16384))
	and (typtypmod >= 0 or typbasetype >= 16384 or typelem >= 16384 and typcollation <> 0)
union all
select json_build_object('Kind', 'outdated', 'Name', oid::regclass) from reached where kind = 'outdated'
union all
select json_build_object('Kind', 'renaming', 'Name', name) from reached where kind = 'renaming'
union all
select json_build_object('Kind', 'keyword', 'Name', coalesce(nullif(name, ''), 'current_user or the like')) from reached
where kind = 'keyword' or kind = 'text' and name = any ($5::name[])
