// Command node is one node of a fleet on the Redis at its argument. It uses only what every release has.
//
// It takes commands on its input, and answers each with a line: "get KEY NAME" reads a key whose loader would give that
// name, and "set KEY NAME" and "delete KEY" do what they say.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/store/redisstore"
)

type key struct{ Tenant, User int }

type user struct {
	Name  string
	Roles []string
}

func main() {
	store := redisstore.New(redis.NewClient(&redis.Options{Addr: os.Args[1]}))
	users, err := corral.New(corral.Options[key, user]{
		Name: "users", TTL: time.Hour, Store: store, StoreTimeout: time.Minute,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer users.Close()

	ctx := context.Background()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var command string
		k := key{Tenant: 1}
		u := user{Roles: []string{"reader"}}
		_, _ = fmt.Sscan(lines.Text(), &command, &k.User, &u.Name)
		switch command {
		case "get":
			u, err = users.Get(ctx, k, func(context.Context, key) (user, error) { return u, nil })
		case "set":
			err = users.Set(ctx, k, u)
		case "delete":
			err = users.Delete(ctx, k)
		}
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(u.Name)
	}
}
