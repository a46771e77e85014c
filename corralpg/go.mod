module github.com/corral/corral/corralpg

go 1.26.0

require (
	github.com/jackc/pglogrepl v0.0.0-20251213150135-2e8d0df862c1
	github.com/jackc/pgx/v5 v5.7.1
	github.com/corral/corral v0.0.0-20261231235647-2e62bf3795d5
	golang.org/x/sync v0.8.0
)
