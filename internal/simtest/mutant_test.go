package simtest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Each mutant is the engine with one safeguard taken out, by a substitution that exists only in the build.
var mutants = []struct {
	without, file, old, new string
	breaks                  string
}{
	{"fencing", "internal/ledger/claim.go", "e.Era.Open() && e.Era == c.Fence.Era &&", "true ||", "promise 4"},
	{"renewal", "load.go", "c.ledger.Renew(claims)", "_ = claims", "promise 1"},
	{"the late-joiner rule", "read.go", "case a.ticket <= ticket:", "case false:", "promise 4"},
}

func TestSimulationFailsWithoutEachSafeguard(t *testing.T) {
	if testing.Short() || raceDetector {
		t.Skip("builds the engine three times, without the race detector")
	}
	for _, m := range mutants {
		t.Run(m.without, func(t *testing.T) {
			path, err := filepath.Abs(filepath.Join("..", "..", m.file))
			must(t, err)
			source, err := os.ReadFile(path)
			must(t, err)
			if n := strings.Count(string(source), m.old); n != 1 {
				t.Fatalf("%s has %q %d times, not once: bring the mutant up to date", m.file, m.old, n)
			}
			mutated, overlay := filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
			must(t, os.WriteFile(mutated, []byte(strings.Replace(string(source), m.old, m.new, 1)), 0o600))
			replace, err := json.Marshal(map[string]any{"Replace": map[string]string{path: mutated}})
			must(t, err)
			must(t, os.WriteFile(overlay, replace, 0o600))

			out, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-count=1",
				"-run", "^TestSimulatedFleetKeepsItsPromises$", ".").CombinedOutput()
			for line := range strings.Lines(string(out)) {
				if err != nil && strings.Contains(line, ": "+m.breaks+": ") {
					t.Log(strings.TrimSpace(line))
					return
				}
			}
			t.Errorf("the simulation did not find %s broken (%v):\n%s", m.breaks, err, out)
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
