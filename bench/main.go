// Command bench measures Corral beside its peers, on servers that it starts on loopback, and prints the tables of
// docs/benchmarks.md as Markdown. Run it in this directory:
//
//	go run .                                        # every table
//	go run . -table behaviour
//	go run . -row redis-hot -cpuprofile cpu.prof    # one row of the speed table, and a profile of Corral's side
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

// A plan says what to measure, and for how long.
type plan struct {
	table   string
	rows    []string // of the speed table; all if empty
	rounds  int
	length  time.Duration
	profile string
	shrink  int // divides the size of every experiment; 1 but in the smoke test
}

func (p plan) count(n int) int                    { return max(n/p.shrink, 1) }
func (p plan) span(d time.Duration) time.Duration { return d / time.Duration(p.shrink) }

var tables = []struct {
	name  string
	print func(testing.TB, plan, io.Writer)
}{
	{"speed", printSpeed},
	{"behaviour", printBehaviour},
	{"flush", printFlush},
	{"scaling", printScaling},
	{"postgres", printPostgres},
	{"tracer", printTracer},
}

func main() {
	log.SetFlags(0)
	logging.Disable() // go-redis reports each connection that a frozen Redis fails
	p, err := parse(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err == nil {
		err = asCommand(func(tb testing.TB) { run(tb, p, os.Stdout) })
	}
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func parse(args []string, usage io.Writer) (plan, error) {
	var tableNames, rowNames []string
	for _, t := range tables {
		tableNames = append(tableNames, t.name)
	}
	for _, r := range speedRows {
		rowNames = append(rowNames, r.name)
	}

	p := plan{shrink: 1}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.StringVar(&p.table, "table", "", "print only the table of this `name`: "+strings.Join(tableNames, ", "))
	rows := flags.String("row", "", "print only these `rows` of the speed table: "+strings.Join(rowNames, ","))
	flags.IntVar(&p.rounds, "rounds", 5, "rounds of which each figure is the median")
	flags.DurationVar(&p.length, "length", 400*time.Millisecond, "length of a timed round")
	flags.StringVar(&p.profile, "cpuprofile", "", "write a CPU profile of Corral's side of one -row to this `file`")
	if err := flags.Parse(args); err != nil {
		return p, err
	}
	if *rows != "" {
		p.rows = strings.Split(*rows, ",")
	}
	for _, row := range p.rows {
		if !slices.Contains(rowNames, row) {
			return p, fmt.Errorf("no row %q: there are %s", row, strings.Join(rowNames, ", "))
		}
	}
	switch {
	case flags.NArg() > 0:
		return p, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case p.table != "" && !slices.Contains(tableNames, p.table):
		return p, fmt.Errorf("no table %q: there are %s", p.table, strings.Join(tableNames, ", "))
	case p.rounds < 1 || p.length <= 0:
		return p, errors.New("-rounds and -length must be positive")
	case p.profile != "" && len(p.rows) != 1:
		return p, errors.New("-cpuprofile needs exactly one -row")
	case p.profile != "" && p.rows[0] == "heap":
		return p, errors.New("the heap row times nothing, so it has no CPU profile")
	case p.rows != nil && p.table != "" && p.table != "speed":
		return p, errors.New("-row is for the speed table")
	case p.rows != nil:
		p.table = "speed"
	}
	return p, nil
}

func run(tb testing.TB, p plan, out io.Writer) {
	printMachine(tb, p, out)
	for _, t := range tables {
		if p.table == "" || p.table == t.name {
			t.print(tb, p, out)
		}
	}
}
