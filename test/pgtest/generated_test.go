package pgtest

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
)

// Here one write at a time is followed by a comparison, so no other change can hide a dependency that is missing.
func TestNoGeneratedQueryOutlastsAChangeToItsAnswer(t *testing.T) {
	t.Parallel()
	seeds, writesForEach := 1, 25
	if os.Getenv("CORRAL_TEST_LONG") != "" {
		seeds, writesForEach = 30, 60
	}
	w := newWorld(t, randomSchema)
	w.setup()
	n := w.node(nodeOptions{})

	var reads, loads, changed int
	for seed := range seeds {
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		w.exec(`truncate users, orders, notes, events;
			insert into users select i, null, i * $1 % 3 from generate_series(0, 7) i;
			insert into orders select i, i * $1 % 7, i % 4 from generate_series(0, 7) i;
			insert into notes select i, (i + $1) % 5 from generate_series(0, 5) i;
			insert into events select i % 6, i * 3 % 8, (i + $1) % 8 from generate_series(0, 9) i`,
			pgx.QueryExecModeSimpleProtocol, seed+2)
		if seed%2 == 1 {
			w.exec("analyze; grant select on users to feed") // for other plans; the grant has them made again
		}
		answers := map[*query]string{}
		for range 60 {
			answers[new(generate(random))] = ""
		}
		for range writesForEach {
			write := withIDs(random, writes[random.IntN(len(writes))])
			w.write("begin; " + write + "; commit")
			n.sync()
			loads -= int(n.loads.Load())
			for q, was := range answers {
				text, err := inMode(t.Context(), w.db, pgx.QueryExecModeCacheStatement, asText(q.sql), q.args)
				w.ok(err)
				want := *cmp.Or(text, new(notFound))
				if got := n.get(*q); got != want {
					t.Fatalf("%s of %v after %s, with seed %d: got %s, want %s", wrongRead, q, write, seed, got, want)
				}
				if was != "" && was != want {
					changed++
				}
				answers[q] = want
				reads++
			}
			loads += int(n.loads.Load())
		}
	}
	t.Logf("%d reads of %d queries took %d loads, and %d had a new answer", reads, seeds*60, loads, changed)
	if unfollowed := n.Stats().Unfollowed; unfollowed > 0 || loads > reads/2 || changed < reads/100 {
		t.Errorf("the test shows little, with too few hits or new answers, or %d queries that were not followed", unfollowed)
	}
}

// generate returns a query of randomSchema, for any driver.
func generate(random *rand.Rand) query {
	g := &generator{Rand: random}
	sql := g.query(2, nil)
	return query{sql: sql, args: g.args, via: pick(g, slices.Sorted(maps.Keys(drivers))...)}
}

type generator struct {
	*rand.Rand
	args    []any
	aliases int
}

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

// The relations, and their columns of integers. Those that are indexed are there twice.
var relations = [][]string{
	{"users", "id", "id", "score"},
	{"users", "id", "id", "score"},
	{"orders", "id", "id", "user_id", "user_id", "total"},
	{"orders", "id", "id", "user_id", "user_id", "total"},
	{"events", "id", "id", "user_id", "user_id", "day"},
	{"late", "id", "user_id"},
	{"notes", "id", "id", "user_id"},
	{"spenders", "user_id", "total"},
	{"owned", "id", "user_id"},
	{"lines", "id", "user_id", "score"},
}

// query returns one with the columns a and b. outer are the columns that it may refer to.
func (g *generator) query(depth int, outer []string) string {
	if depth > 0 && g.IntN(6) == 0 {
		operator := pick(g, "union all", "union all", "union", "except", "intersect")
		return fmt.Sprintf("(%s) %s (%s)", g.branch(depth-1, outer), operator, g.branch(depth-1, outer))
	}

	from, columns := g.source(depth, nil)
	first := columns
	for range pick(g, 0, 0, 1, 1, 2) {
		join := pick(g, "join", "join", "join", "left join", "left join", "right join", "full join")
		lateral := columns
		if join == "right join" || join == "full join" {
			lateral = nil
		}
		other, its := g.source(depth, lateral)
		from += fmt.Sprintf(" %s %s on %s = %s", join, other, pick(g, columns...), pick(g, its...))
		columns = slices.Concat(columns, its)
		if join != "full join" && g.IntN(4) == 0 {
			from += " and " + g.condition(0, columns)
		}
	}

	var where string
	switch {
	case len(outer) > 0 && g.IntN(5) > 0:
		where = pick(g, columns...) + " = " + pick(g, outer...)
	case g.IntN(6) == 0:
		where = "true"
	default:
		where = g.equality(pick(g, first, first, columns))
	}
	if g.IntN(3) == 0 {
		where += " and " + g.condition(depth, columns)
	}

	a, b := pick(g, columns...), pick(g, columns...)
	if depth > 0 && g.IntN(6) == 0 {
		return fmt.Sprintf("select %s a, %s b from %s where %s", a, g.scalar(depth-1, columns), from, where)
	}
	plain := "select %[1]s a, %[2]s b from %[3]s where %[4]s"
	return fmt.Sprintf(pick(g, plain, plain, plain, plain,
		plain+" order by 1, 2 limit 2",
		"select distinct %[1]s a, coalesce(%[2]s, 0) b from %[3]s where %[4]s",
		"select %[1]s a, sum(%[2]s)::int b from %[3]s where %[4]s group by 1",
		"select %[1]s a, sum(%[2]s)::int b from %[3]s where %[4]s group by rollup (1)",
		"select min(%[1]s) a, max(%[2]s) b from %[3]s where %[4]s",
		"select %[1]s a, (count(*) over (partition by %[2]s))::int b from %[3]s where %[4]s",
	), a, b, from, where)
}

// branch is query, or one that reads no table.
func (g *generator) branch(depth int, outer []string) string {
	if g.IntN(3) > 0 {
		return g.query(depth, outer)
	}
	return fmt.Sprintf("select %s::int a, %s b", g.value(), pick(g, append([]string{"1"}, outer...)...))
}

// source returns something to select from, and its columns.
func (g *generator) source(depth int, lateral []string) (sql string, columns []string) {
	g.aliases++
	alias := fmt.Sprint("t_", g.aliases) // like those that EXPLAIN makes up
	if g.IntN(2) == 0 {
		alias = fmt.Sprint("t", g.aliases)
	}
	relation := pick(g, relations...)
	if depth > 0 && g.IntN(4) == 0 {
		form := pick(g, "(%s)", "(with w as materialized (%s) select * from w)")
		if lateral != nil && g.IntN(2) == 0 {
			form = "lateral " + form
		} else {
			lateral = nil
		}
		relation = []string{fmt.Sprintf(form, g.query(depth-1, lateral)), "a", "b"}
	}
	for _, column := range relation[1:] {
		columns = append(columns, alias+"."+column)
	}
	return relation[0] + " " + alias, columns
}

func (g *generator) condition(depth int, columns []string) string {
	kinds := 5
	if depth > 0 {
		kinds = 11
	}
	column := pick(g, columns...)
	switch g.IntN(kinds) {
	case 0:
		return "(" + g.equality(columns) + " or " + g.equality(columns) + ")"
	case 1:
		negation := pick(g, "not (%s)", "(%s) is not true", "case when %s then false else true end")
		return fmt.Sprintf(negation, g.equality(columns))
	case 2:
		return column + pick(g, " < ", " <> ", " is not distinct from ") + g.value()
	case 3:
		return column + pick(g, " is null", " = "+pick(g, columns...))
	case 4:
		return g.equality(columns)
	case 5, 6:
		return pick(g, "exists", "not exists") + " (" + g.query(depth-1, columns) + ")"
	case 7, 8:
		return fmt.Sprintf("%s %s (select a from (%s) s)", column, pick(g, "in", "in", "not in"), g.query(depth-1, nil))
	}
	return column + " = " + g.scalar(depth-1, pick(g, columns, nil))
}

func (g *generator) scalar(depth int, outer []string) string {
	return "(select max(b) from (" + g.query(depth, outer) + ") s)"
}

func (g *generator) equality(columns []string) string {
	column := pick(g, columns...)
	switch g.IntN(6) {
	case 0:
		return fmt.Sprintf("%s = any(%s)", column, g.parameter([]int{g.IntN(ids), g.IntN(ids)}))
	case 1:
		return fmt.Sprintf("%s in (%s, %s)", column, g.value(), g.value())
	}
	return column + " = " + g.value()
}

func (g *generator) value() string {
	if g.IntN(4) == 0 {
		return fmt.Sprint(g.IntN(ids))
	}
	return g.parameter(g.IntN(ids))
}

func (g *generator) parameter(value any) string {
	g.args = append(g.args, value)
	return fmt.Sprint("$", len(g.args))
}
