package codectest

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/corral/corral"
	"github.com/corral/corral/codec/protocodec"
	"github.com/corral/corral/internal/testserver"
	"github.com/corral/corral/store/memstore"
	"github.com/corral/corral/test/codectest/testpb"
)

func messageComesBack[V proto.Message](message V) func(*testing.T) {
	return func(t *testing.T) {
		type holder struct{ Messages []V }
		all := served(t, message)
		for _, got := range served(t, holder{[]V{message}}) {
			all = append(all, got.Messages...)
		}
		for _, got := range all {
			if !proto.Equal(got, message) {
				t.Errorf("got %v, want %v", got, message)
			}
		}
	}
}

func newOpaque(name string) *testpb.Opaque {
	friend := testpb.Opaque_builder{Name: new("")}.Build()
	return testpb.Opaque_builder{Name: &name, Friends: []*testpb.Opaque{friend, {}}}.Build()
}

func TestMessagesComeBackEqualUnderTheDefaultCodec(t *testing.T) {
	withUnknown := &apipb.Api{Name: "shop", Methods: []*apipb.Method{{Name: "Get"}}}
	withUnknown.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	for name, test := range map[string]func(*testing.T){
		"open":   messageComesBack(withUnknown),
		"time":   messageComesBack(timestamppb.New(time.Unix(1, 2))),
		"nil":    messageComesBack((*testpb.Opaque)(nil)),
		"empty":  messageComesBack(&testpb.Opaque{}),
		"opaque": messageComesBack(newOpaque("guest")),
		"oneof":  messageComesBack(&testpb.ChoiceWithBanned{State: &testpb.ChoiceWithBanned_Banned{}}),
		"struct": messageComesBack(must(structpb.NewStruct(map[string]any{"a": []any{1, nil, "b"}}))),
	} {
		t.Run(name, test)
	}
}

func TestMessageThatCannotBeStoredNamesItsFieldOrItsCodec(t *testing.T) {
	type holder struct{ Account *testpb.Opaque }
	extended := &testpb.Extendable{}
	proto.SetExtension(extended, testpb.E_Banned, true)
	wantErrors(t, map[string]error{
		"holder.Account cannot be stored": refusedBySet(t, holder{newOpaque("\xff")}),
		"use protocodec.New":              refusedBySet(t, extended),
		"is an interface; use a pointer":  refusedByNew(protocodec.New[proto.Message]()),
	})
}

// byHand is a user's own codec for messages.
type byHand[V proto.Message] struct{}

func (byHand[V]) Marshal(message V) ([]byte, error) { return proto.Marshal(message) }

func (byHand[V]) Unmarshal(data []byte) (V, error) {
	message := reflect.New(reflect.TypeFor[V]().Elem()).Interface().(V)
	return message, proto.Unmarshal(data, message)
}

func codecsFor[V proto.Message]() map[string]corral.Codec[V] {
	return map[string]corral.Codec[V]{"default": nil, "protocodec": protocodec.New[V](), "by hand": byHand[V]{}}
}

func wantAfterDeploy[After, Before proto.Message](t *testing.T, stored Before, want error) {
	t.Helper()
	for name, codec := range codecsFor[Before]() {
		s := memstore.New()
		testserver.Must(t, open(t, s, codec).Set(t.Context(), "k", stored))
		after := open(t, s, codecsFor[After]()[name])
		if _, err := after.Peek(t.Context(), "k"); !errors.Is(err, want) || after.Stats().Undecodable > 0 {
			t.Errorf("%s: %T as %v: got %v, want %v", name, stored, reflect.TypeFor[After](), err, want)
		}
	}
}

func TestVersionOfAMessageFollowsItsDescriptor(t *testing.T) {
	wantAfterDeploy[*testpb.OpaqueWithBanned](t, newOpaque("guest"), corral.ErrMiss)
	wantAfterDeploy[*testpb.ChoiceWithBanned](t, &testpb.Choice{State: &testpb.Choice_Name{}}, corral.ErrMiss)
	wantAfterDeploy[*testpb.OpaqueRenamed](t, newOpaque("guest"), nil)
}

func wantOwnMessages[V proto.Message](t *testing.T, message V, change func(V)) {
	t.Helper()
	for name, codec := range codecsFor[V]() {
		c := open(t, memstore.New(), codec)
		for range 3 {
			got, err := c.Get(t.Context(), "k", giving(message))
			if err != nil || !proto.Equal(got, message) {
				t.Fatalf("%s: got %v, %v, want %v", name, got, err, message)
			}
			change(got)
		}
	}
}

func TestEachCallerGetsItsOwnMessage(t *testing.T) {
	wantOwnMessages(t, newOpaque("guest"), func(m *testpb.Opaque) { m.GetFriends()[0].SetName("admin") })
	wantOwnMessages(t, &apipb.Api{Methods: []*apipb.Method{{}}}, func(m *apipb.Api) { m.Methods[0].Name = "Drop" })
}
