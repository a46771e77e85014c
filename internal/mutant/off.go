//go:build !mutants

package mutant

// Without reports whether the safeguard is taken out, which in this build none is.
func Without(Safeguard) bool { return false }
