package codectest

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/corral/corral"
	"github.com/corral/corral/codec/protocodec"
	"github.com/corral/corral/codec/zstdcodec"
	"github.com/corral/corral/internal/roundtrip"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/memstore"
)

func TestNodesWithDifferentCodecsKeepTheirOwnValues(t *testing.T) {
	s, wire, loads := memstore.New(), protocodec.New[*apipb.Api](), 0
	var fleet []*corral.Cache[string, *apipb.Api]
	for _, codec := range []corral.Codec[*apipb.Api]{corral.JSON[*apipb.Api](), wire, zstdcodec.Wrap(wire)} {
		c, err := corral.New(corral.Options[string, *apipb.Api]{Name: "test", TTL: time.Hour, Store: s, Codec: codec})
		testserver.Must(t, err)
		defer c.Close()
		fleet = append(fleet, c)
	}
	want := &apipb.Api{Name: strings.Repeat("shop", 100)}
	for range 3 {
		for i, c := range fleet {
			got, err := c.Get(t.Context(), "k", func(context.Context, string) (*apipb.Api, error) {
				loads++
				return want, nil
			})
			if err != nil || !proto.Equal(got, want) || c.Stats().Undecodable > 0 {
				t.Fatalf("node %d got %v, %v, with %+v", i, got, err, c.Stats())
			}
		}
	}
	if loads != len(fleet) {
		t.Errorf("%d loads, want one for each codec", loads)
	}
}

func TestAMessageThatComesBackFromJSONIsNotReported(t *testing.T) {
	before := durationpb.New(time.Second)
	_ = before.String() // which fills in its unexported state
	data, err := json.Marshal(before)
	testserver.Must(t, err)
	var after *durationpb.Duration
	testserver.Must(t, json.Unmarshal(data, &after))
	if changes := roundtrip.Changes(&before, &after); len(changes) > 0 {
		t.Errorf("got %q, want no changes", changes)
	}
}
