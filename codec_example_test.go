package corral_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/store/memstore"
)

// inBase64 wraps a codec, as one that encrypts would.
type inBase64[V any] struct{ inner corral.Codec[V] }

func (c inBase64[V]) Marshal(value V) ([]byte, error) {
	data, err := c.inner.Marshal(value)
	return base64.StdEncoding.AppendEncode(nil, data), err
}

func (c inBase64[V]) Unmarshal(data []byte) (value V, err error) {
	if data, err = base64.StdEncoding.AppendDecode(nil, data); err != nil {
		return value, err
	}
	return c.inner.Unmarshal(data)
}

// A codec of your own can build on the default one. It then needs a Version of its own.
func ExampleCodec_wrapping() {
	type User struct{ Name string }
	ctx := context.Background()
	users := must(corral.New(corral.Options[int, User]{
		Name: "users", TTL: time.Minute, Store: memstore.New(),
		Codec: inBase64[User]{corral.CBOR[User]()}, Version: "1+base64",
	}))
	defer users.Close()

	check(users.Set(ctx, 1, User{Name: "guest"}))
	fmt.Println(must(users.Peek(ctx, 1)).Value)
	// Output: {guest}
}

// Every field is stored, whatever JSON makes of it, unless it is tagged corral:"-".
func ExampleCBOR() {
	type User struct {
		Name     string
		TenantID int    `json:"-"`
		Password string `json:"-" corral:"-"`
		roles    []string
	}
	ctx := context.Background()
	users := must(corral.New(corral.Options[int, User]{Name: "users", TTL: time.Minute, Store: memstore.New()}))
	defer users.Close()

	check(users.Set(ctx, 1, User{Name: "guest", TenantID: 7, Password: "secret", roles: []string{"reader"}}))
	mine := must(users.Peek(ctx, 1)).Value
	mine.roles[0] = "admin" // in this caller's copy alone
	fmt.Printf("%+v\n", must(users.Peek(ctx, 1)).Value)
	// Output: {Name:guest TenantID:7 Password: roles:[reader]}
}
