// Package pgtest checks corralpg on real PostgreSQL: that a value goes when its rows do, and only then.
package pgtest
