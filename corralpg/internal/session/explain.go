package session

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"

	"github.com/corral/corral/corralpg/internal/sqltext"
	"github.com/corral/corral/internal/mutant"
)

// An Explanation is the plan that a query would have for any arguments.
type Explanation struct {
	JSON []byte

	// Unused is how many parameters have been put before the query's own. Up to PostgreSQL 16 a plan numbers the results
	// of subqueries from $0 too, and nothing else tells the two apart.
	Unused int

	ParameterTypes []uint32 // of the query's own
}

const unusedParameters = 200

// plannerSettings leave every partition in the plan, and put each condition as near to its scan as it can be.
var plannerSettings = settings{
	"lock_timeout":                    lockTimeout,
	"statement_timeout":               planTimeout,
	"plan_cache_mode":                 "force_generic_plan",
	"enable_partition_pruning":        "off",
	"constraint_exclusion":            "off",
	"enable_partitionwise_join":       "off",
	"enable_partitionwise_aggregate":  "off",
	"max_parallel_workers_per_gather": "0",
	"enable_nestloop":                 "on",
	"enable_hashjoin":                 "off",
	"enable_mergejoin":                "off",
	"enable_seqscan":                  "off",
}

// statementName changes after a failure. Behind a pooler, that can leave the statement in a session that is out of
// reach.
var statementName atomic.Value

func init() { renameStatement() }

func renameStatement() { statementName.Store("corral_" + strings.ToLower(rand.Text())) }

// Explain does not run the query. It plans it with the custom settings, since the planner calls current_setting.
func (c Conn) Explain(ctx context.Context, query sqltext.Statement, custom []sqltext.Setting) (*Explanation, error) {
	e := &Explanation{Unused: unusedParameters}
	if mutant.Without(mutant.OwnParameters) {
		e.Unused = 1
	}
	values := maps.Clone(plannerSettings)
	for _, setting := range custom {
		values[setting.Name] = setting.Value
	}
	name := statementName.Load().(string)
	sql, parameters := query.Renumbered(e.Unused)
	prepare := Statement{SQL: fmt.Sprintf("prepare %s (%s) as %s", name, repeat("boolean", e.Unused), sql)}
	explain := Statement{SQL: fmt.Sprintf(explainSQL, name, repeat("null", parameters))}
	types := Statement{SQL: typesSQL, Args: []any{name}}
	deallocate := Statement{SQL: "deallocate " + name}
	results, err := c.run(ctx, locally(values), prepare, explain, types, deallocate)
	if err != nil {
		if isPrepared := len(results) >= 2; isPrepared {
			renameStatement()
			_, _ = c.run(ctx, deallocate) // or else it goes with its session
		}
		return nil, err
	}

	e.JSON = results[2][0][0]
	if err := json.Unmarshal(results[3][0][0], &e.ParameterTypes); err != nil {
		return nil, err
	}
	e.ParameterTypes = e.ParameterTypes[e.Unused:]
	return e, nil
}

const explainSQL = "explain (verbose, costs off, format json) execute %s (%s)"

const typesSQL = `select pg_catalog.array_to_json(parameter_types::pg_catalog.oid[]::bigint[])
	from pg_catalog.pg_prepared_statements where name operator(pg_catalog.=) $1`

func repeat(item string, count int) string { return strings.Repeat(item+",", count-1) + item }
