//go:build mutants

package mutant

import "os"

var takenOut = Safeguard(os.Getenv(Env))

// Without reports whether the safeguard is taken out.
func Without(s Safeguard) bool { return s == takenOut }
