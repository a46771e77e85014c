package sqltext

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestTokensEndWherePostgresEndsThem(t *testing.T) {
	for sql, want := range map[string]string{
		`SELECT "A""b".é$1, ÉA`:         `select|A"b|.|é$1|,|Éa`,
		`'it''s \' f()`:                 `it's \|f|(|)`,
		`E'\' f()' g`:                   `\' f()|g`,
		"e'a'\n'\\' f()' g":             `a|\' f()|g`,
		`name'\' f`:                     `name|\|f`,
		`$a$ $$ ' $a$ $$;$$ $1`:         ` $$ ' |;|1`,
		"a /* b /* c */ ' */ d -- '\ne": `a|d|e`,
		`a=-1 b<@-c d+--e`:              `a|=|-|1|b|<@-|c|d|+`,
		`x::int[] 1.5`:                  `x|::|int|[|]|1.5`,
		`'open`:                         `open`,
	} {
		var got []string
		for _, token := range Tokens(sql) {
			got = append(got, token.Value)
		}
		if strings.Join(got, "|") != want {
			t.Errorf("%s: got %q, want %s", sql, got, want)
		}
	}
}

func TestAnyTextHasTokensInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := strings.Split(`' " e E $ 1 a \ -- /* */ - ; ( :: set_config é`+" \n \xff", " ")
	for range 5000 {
		var text strings.Builder
		for range random.IntN(10) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		sql := text.String()
		end := 0
		for _, token := range Tokens(sql) {
			if token.start < end || token.end <= token.start || token.end > len(sql) {
				t.Fatalf("%q has %+v", sql, token)
			}
			end = token.end
		}
		for _, s := range Split(sql) {
			s.Names()
			s.ChangesSession(nil)
			s.Renumbered(1)
		}
	}
}

func TestWhatAStatementDoes(t *testing.T) {
	for _, c := range []struct {
		sql     string
		kind    Kind
		changes bool
	}{
		{"-- name: One :one\n(SELECT 1)", Query, false},
		{"select * into temp copy from users", Other, false},
		{"select set_config('app.tenant', $1, true)", Query, false},
		{"select set_config('Role', $1, true)", Query, true},
		{"select set_config($1, $2, true)", Query, true},
		{"select set_config($2, $1, true)", Query, false},
		{"select set_config('search' || '_path', $1, true)", Query, true},
		{"SET LOCAL statement_timeout = 5", Control, false},
		{"set local role a", Control, true},
		{`set "search_path" to a`, Control, true},
		{"set transaction snapshot 'a'", FromSession, false},
		{"rollback to s", Control, true},
		{"fetch all from c", FromSession, false},
	} {
		s := Split(c.sql)[0]
		changes := s.ChangesSession([]any{"search_path", "app.tenant"})
		if s.Kind() != c.kind || changes != c.changes {
			t.Errorf("%s: got %v and %v", c.sql, s.Kind(), changes)
		}
	}
}

func TestCustomSettings(t *testing.T) {
	for sql, want := range map[string][]Setting{
		"SET LOCAL app.tenant = 7":                                        {{"app.tenant", "7"}},
		"select set_config('a.b', $1, true), set_config('c.d', '', true)": {{"a.b", "x"}, {"c.d", ""}},
		"select set_config('role', $1, true)":                             nil,
		"set role a":                                                      nil,
	} {
		if got := Split(sql)[0].CustomSettings([]any{"x"}); !slices.Equal(got, want) {
			t.Errorf("%s: got %v", sql, got)
		}
	}
}

func TestOnlyParametersAreRenumbered(t *testing.T) {
	sql, highest := Split(`begin; select $2, '$1', a$1 /* $1 */, $1; end`)[1].Renumbered(10)
	if sql != `select $12, '$1', a$1 /* $1 */, $11` || highest != 12 {
		t.Errorf("got %s and %d", sql, highest)
	}
}

func TestOnlyAFunctionsCodeMakesItDynamic(t *testing.T) {
	for source, want := range map[string]bool{
		"select lower(user)":                                  true,
		"begin return query execute sql; end":                 true,
		"select a.user from a fetch first row only -- show\n": false,
		"begin raise 'no such user'; end":                     false,
	} {
		if IsDynamic(source) != want {
			t.Errorf("%q: want %v", source, want)
		}
	}
}

func TestNames(t *testing.T) {
	names := Split(`select F(a.user) as user, 'current_user' from "B" where x like y`)[0].Names()
	if !slices.Equal(names.Calls, []string{"f"}) || !slices.Contains(names.Words, "B") ||
		!slices.Contains(names.Operators, "~~") || names.SessionKeyword != "" {
		t.Errorf("got %+v", names)
	}
	if names := Split(`select user, U&"\0066"()`)[0].Names(); names.SessionKeyword != "user" || !names.Escaped {
		t.Errorf("got %+v", names)
	}
}
