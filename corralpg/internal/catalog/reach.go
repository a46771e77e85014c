package catalog

import (
	"cmp"
	"context"
	_ "embed"
	"regexp"
	"slices"

	"github.com/corral/corral/corralpg/internal/database"
	"github.com/corral/corral/corralpg/internal/sqltext"
)

//go:embed reach.sql
var reachSQL string

// Reach is what a statement's names lead to that its plan may not show. It errs on the side of too much: a column
// counts for a view of the same name. Each text names the first cause, or is "".
type Reach struct {
	Unfollowed string // why the statement may read what no plan shows
	PerSession string // why another session may get another result
	LooseText  string // why texts that differ may be equal
	Misnamed   string // why the plan may call one table or column by another's name

	// Renaming are the aliases that may give a table's columns other names, which the plan then has.
	Renaming []string

	// MaybeEmpty are partitioned tables that may have no partition to hold rows, and then are in no plan.
	MaybeEmpty []Relation
}

// A reached is a row of reach.sql.
type reached struct {
	Kind string
	Relation

	// Of a function.
	BuiltIn    bool
	Volatility string // as in pg_proc
	Language   string
	Source     string
	Generated  bool // by PostgreSQL, for an aggregate or a range
	Extension  string
}

// ReachOf takes no lock on any table.
func ReachOf(ctx context.Context, q database.Querier, names sqltext.Names, searchPath []string) (*Reach, error) {
	calls := slices.Concat(names.Calls, names.Fields)
	all, err := database.Decode[reached](ctx, q, reachSQL,
		names.Words, calls, names.Operators, searchPath, sqltext.SessionKeywords, names.Casts)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(all, func(a, b reached) int { return cmp.Compare(a.String(), b.String()) })

	r := &Reach{Renaming: slices.Clone(names.Calls)} // an alias with a list of columns looks like a call
	for _, found := range all {
		r.add(found)
	}
	if names.SessionKeyword != "" {
		r.add(reached{Kind: "keyword", Relation: Relation{Name: names.SessionKeyword}})
	}
	if names.Escaped {
		r.Unfollowed = "it has a name with Unicode escapes"
		r.PerSession = r.Unfollowed
	}
	return r, nil
}

func (r *Reach) add(found reached) {
	switch found.Kind {
	case "secured":
		r.PerSession = found.String() + " has row-level security" // the most telling cause
	case "temporary":
		r.PerSession = cmp.Or(r.PerSession, found.Name+" is temporary")
		r.Unfollowed = cmp.Or(r.Unfollowed, found.Name+" is temporary")
	case "keyword":
		r.PerSession = cmp.Or(r.PerSession, "it uses "+found.Name)
	case "collation":
		r.LooseText = "it may be compared by the nondeterministic collation " + found.Name
	case "truncating":
		r.LooseText = "it may be cut short by a cast to " + found.Name
	case "outdated":
		r.Misnamed = found.Name + " is older than the name of a partitioned table or of its column; define it again"
	case "renaming":
		r.Renaming = append(r.Renaming, found.Name)
	case "partitioned":
		r.MaybeEmpty = append(r.MaybeEmpty, found.Relation)
	case "function":
		if found.BuiltIn && ofSession.MatchString(found.Name) {
			r.PerSession = cmp.Or(r.PerSession, "it uses "+found.Name)
		}
		if found.mayReadData() {
			r.Unfollowed = cmp.Or(r.Unfollowed, "it may call the function "+found.String())
		}
		if found.mayReadData() && found.hidesWhatItReads() {
			r.PerSession = cmp.Or(r.PerSession, "nothing shows what the function "+found.String()+" reads")
		}
	}
}

// The names of built-in functions.
var (
	ofSession = regexp.MustCompile(`^(current_setting|current_user|session_user|system_user|getpgusername|` +
		`current_schemas?|pg_has_role|has_\w+_privilege|row_security_active|currval|lastval|` +
		`inet_client_\w+|pg_backend_pid|pg_show_all_settings)$`)
	harmless = regexp.MustCompile(`^(random\w*|setseed|array_shuffle|array_sample|gen_random_uuid|uuidv\d|` +
		`clock_timestamp|timeofday|set_config|pg_sleep\w*|pg_advisory_\w+|pg_typeof|pg_column_size|pg_has_role)$`)
	runsSQL        = regexp.MustCompile(`^(\w+_to_xml\w*|ts_stat|ts_rewrite)$`)
	stableButReads = regexp.MustCompile(`^(pg_\w+|txid_\w+|\w+_to_xml\w*|\w+_description|to_reg\w+)$`)
)

// harmlessExtensions have no function that reads a table.
var harmlessExtensions = []string{
	"btree_gin", "btree_gist", "citext", "cube", "fuzzystrmatch", "hstore", "intarray", "ltree", "pg_trgm", "pgcrypto",
	"unaccent", "uuid-ossp", "vector",
}

// mayReadData does not take a user's word that a function is immutable, since nothing checks that.
func (f reached) mayReadData() bool {
	if f.BuiltIn {
		return !harmless.MatchString(f.Name) && (f.Volatility == "v" || stableButReads.MatchString(f.Name))
	}
	isImmutable := f.Volatility == "i" && (f.Language == "c" || f.Generated || f.Extension != "")
	return !isImmutable && !slices.Contains(harmlessExtensions, f.Extension)
}

func (f reached) hidesWhatItReads() bool {
	if f.BuiltIn {
		return runsSQL.MatchString(f.Name)
	}
	return f.Language != "sql" && f.Language != "plpgsql" || sqltext.IsDynamic(f.Source)
}
