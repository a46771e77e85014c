module github.com/corral/corral/codec/protocodec

go 1.26.0

require (
	github.com/corral/corral v0.0.0-20261231124105-8fda8768be49
	google.golang.org/protobuf v1.36.12
)

require github.com/maypok86/otter/v2 v2.4.0 // indirect
