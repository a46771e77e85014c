package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/cmd/corral/internal/storeurl"
	"github.com/corral/corral/internal/testserver"
)

func TestDeleteAllReportsAMemberThatNoNodeHasRecorded(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	s, closeStore, err := storeurl.Open(t.Context(), server.URL())
	testserver.Must(t, err)
	defer closeStore()
	shop, err := corral.NewGroup(corral.GroupOptions{Name: "shop", Store: s, StoreTimeout: 10 * time.Second})
	testserver.Must(t, err)
	defer shop.Close()
	prices, err := corral.New(corral.Options[int, int]{Group: shop, Name: "prices", TTL: time.Hour})
	testserver.Must(t, err)
	_, err = prices.Get(t.Context(), 7, func(context.Context, int) (int, error) { return 999, nil })
	testserver.Must(t, err)
	run := func(args string) exit {
		return runCorral(t, append(strings.Fields(args), "--store", server.URL(), "--group", "shop")...)
	}

	for range 2 { // the first leaves a mark of that name in the head
		run("delete --name pricse --all").wantFailure(t, `cache "pricse" of group "shop" not found`)
	}

	const recorded = "corral:@group:shop:n:prices"
	testserver.Await(t, "the member's record", func() bool { return server.Keys()[recorded] })
	server.Do("DEL", recorded) // as if its nodes ran d7a5376
	run("delete --name prices --all").wantFailure(t, "cleared all the same")
	if got := run("inspect --name prices 7"); !strings.Contains(got.stdout, "cleared") {
		t.Errorf("the member was not cleared: %+v", got)
	}
}
