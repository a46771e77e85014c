package main

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/testserver"
)

// small is a plan whose figures mean nothing, but whose counts hold.
func small(table string) plan {
	return plan{table: table, rounds: 1, length: 10 * time.Millisecond, shrink: 50}
}

func printed(t *testing.T, p plan) string {
	var out strings.Builder
	run(t, p, &out)
	return out.String()
}

func wantLine(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(`(?m)^\| ` + pattern).MatchString(text) {
		t.Errorf("no line matches %s in:\n%s", pattern, text)
	}
}

func TestEverySpeedRowGetsARatioAndAResult(t *testing.T) {
	for _, row := range speedRows {
		t.Run(row.name, func(t *testing.T) {
			if strings.HasPrefix(row.name, "proxy") {
				testserver.Long(t) // which has Varnish, nginx and wrk
			}
			p := small("speed")
			p.rows = []string{row.name}
			verdict := `.* \| (met|\*\*missed\*\*)`
			if row.target == noTarget {
				verdict = `none \| `
			}
			wantLine(t, printed(t, p), "`"+row.name+"`"+`.* \| \d+\.\d\dx \| `+verdict+` \|`)
		})
	}
}

func TestTheResultFollowsFromTheFigures(t *testing.T) {
	for _, c := range []struct {
		target target
		ours   sample
		want   string
	}{
		{memoryTarget, sample{cost: 115}, "met"},
		{memoryTarget, sample{cost: 116}, "**missed**"},
		{memoryTarget, sample{cost: 50, allocs: 0.02}, "**missed**"},
		{noTarget, sample{cost: 200}, ""},
		{target{bytes: 150}, sample{cost: 150}, "met"},
		{target{bytes: 150}, sample{cost: 151}, "**missed**"},
	} {
		line := speedRow{target: c.target}.line(make([]contender, 2), []sample{c.ours, {cost: 100}})
		if got := line[6]; got != c.want {
			t.Errorf("%+v against 100, with a target of %+v: got %s, want %s", c.ours, c.target, got, c.want)
		}
	}
}

func TestTheBehaviourTableTellsCachesApart(t *testing.T) {
	text := printed(t, small("behaviour"))
	wantLine(t, text, `otter \| ([89]|\d\d+) loads \|.*\| new value \|`)
	wantLine(t, text, `go-redis \|.*\| old value on 8 nodes \|`)
	wantLine(t, text, `Corral \| \d+ loads? \|`)
}

func TestTheFlushTableShowsWhatCapsTheOrigin(t *testing.T) {
	text := printed(t, small("flush"))
	wantLine(t, text, `otter \+ semaphore \| 1 \| [\d.]+% \| \d+ \| 16 \|`)
	wantLine(t, text, `otter \| 1 \| [\d.]+% \| \d+ \| \d\d\d \|`)
	wantLine(t, text, `Corral, group with LoadMany \| 10 \| [\d.]+% \| [1-9]`)
}

func TestTheScalingTableCountsLoadsAndCommands(t *testing.T) {
	text := printed(t, small("scaling"))
	wantLine(t, text, `Cold herd \| 80 \| 200 \| 1 \| 200 \| 1 \| .*s \| [1-9]`)
	wantLine(t, text, `Loads \| 8 \| 8 \| 200 \| 200 \| 200 \| .* loads/s`)
}

func TestThePostgresTableTimesCommitsAtEachRate(t *testing.T) {
	testserver.Long(t)
	text := printed(t, small("postgres"))
	for _, rate := range []string{"0", "100", "1,000"} {
		wantLine(t, text, rate+` \| .* \| [1-9]\d* \| [\d.]+ ms \| `)
	}
}

func TestTheTracerTableComparesEachKindOfQuery(t *testing.T) {
	testserver.Long(t)
	text := printed(t, small("tracer"))
	wantLine(t, text, `A query outside a loader \| .* \| [\d.]+x \|`)
	wantLine(t, text, `A miss with new names in its SQL \| .* \| [\d.]+x \|`)
}

func TestARowCanBeProfiled(t *testing.T) {
	p := small("speed")
	p.rows, p.profile = []string{"hit-1"}, filepath.Join(t.TempDir(), "cpu.prof")
	printed(t, p)
	if data, err := os.ReadFile(p.profile); len(data) == 0 {
		t.Errorf("no profile was written: %v", err)
	}
}

func TestBadFlagsAreRefusedByName(t *testing.T) {
	for args, want := range map[string]string{
		"-table nope":              `no table "nope"`,
		"-row hit-1,nope":          `no row "nope"`,
		"-rounds 0":                "-rounds",
		"-cpuprofile f":            "one -row",
		"-row heap -cpuprofile f":  "no CPU profile",
		"-table scaling -row heap": "speed table",
		"speed":                    `argument "speed"`,
	} {
		if _, err := parse(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
	}
}
