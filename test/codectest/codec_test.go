package codectest

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"

	"github.com/corral/corral"
	"github.com/corral/corral/codec/protocodec"
	"github.com/corral/corral/codec/zstdcodec"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/memstore"
)

func TestNodesWithDifferentCodecsKeepTheirOwnValues(t *testing.T) {
	wire := protocodec.New[*apipb.Api]()
	wantOwnValues(t, corral.JSON[*apipb.Api](), wire, zstdcodec.Wrap(wire))
	wantOwnValues(t, corral.JSON[*apipb.Api](), corral.CBOR[*apipb.Api](), zstdcodec.Wrap(corral.CBOR[*apipb.Api]()))
}

// wantOwnValues takes as many codecs as a record has room for.
func wantOwnValues(t *testing.T, codecs ...corral.Codec[*apipb.Api]) {
	s, loads := memstore.New(), 0
	var fleet []*corral.Cache[string, *apipb.Api]
	for _, codec := range codecs {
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
