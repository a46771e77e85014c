module github.com/corral/corral

go 1.26.0

require (
	github.com/cespare/xxhash/v2 v2.3.0
	github.com/dunglas/httpsfv v1.1.0
	github.com/maypok86/otter/v2 v2.4.0
	github.com/redis/go-redis/v9 v9.19.0
	golang.org/x/text v0.3.8
)

require go.uber.org/atomic v1.11.0 // indirect
