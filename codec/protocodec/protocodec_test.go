package protocodec_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/corral/corral"
	"github.com/corral/corral/codec/protocodec"
	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
)

func open[V any](t *testing.T, s store.Store, codec corral.Codec[V]) *corral.Cache[string, V] {
	t.Helper()
	c, err := corral.New(corral.Options[string, V]{Name: "test", TTL: time.Hour, Store: s, Codec: codec})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestMessagesReachAnotherNodeWhole(t *testing.T) {
	newer := structpb.NewBoolValue(true)
	newer.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 7))
	s, codec := memstore.New(), protocodec.New[*structpb.Value]()
	writer, reader := open(t, s, codec), open(t, s, codec)
	for name, want := range map[string]*structpb.Value{
		"oneof": structpb.NewStringValue("a"), "unknown field": newer, "empty": {}, "nil": nil,
	} {
		if err := writer.Set(t.Context(), name, want); err != nil {
			t.Fatal(err)
		}
		got, err := reader.Peek(t.Context(), name)
		if err != nil || !proto.Equal(got.Value, want) || (got.Value == nil) != (want == nil) {
			t.Errorf("%s: got %v, %v", name, got.Value, err)
		}
	}
}

func TestBadBytesMessagesAndTypesAreErrors(t *testing.T) {
	if got, err := protocodec.New[*apipb.Api]().Unmarshal([]byte("\x0a\x09cut")); err == nil {
		t.Errorf("a message that was cut off came back as %v", got)
	}
	if _, err := protocodec.New[*apipb.Api]().Marshal(&apipb.Api{Name: "\xff"}); err == nil {
		t.Error("a string that is not UTF-8 was encoded")
	}
	_, err := protocodec.New[proto.Message]().Marshal(&apipb.Api{})
	if err == nil || !strings.Contains(err.Error(), "is an interface") {
		t.Errorf("got %v", err)
	}
}
