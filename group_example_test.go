package corral_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/store/memstore"
)

// A page is built from a price, so deleting the price deletes the page.
func ExampleGroup() {
	ctx, cents := context.Background(), 100
	shop := must(corral.NewGroup(corral.GroupOptions{Name: "shop", Store: memstore.New()}))
	defer shop.Close()

	prices := must(corral.New(corral.Options[int, int]{
		Group: shop, Name: "prices", TTL: time.Minute,
		Load: func(context.Context, int) (int, error) { return cents, nil },
	}))
	pages := must(corral.New(corral.Options[int, string]{
		Group: shop, Name: "pages", TTL: time.Hour,
		Load: func(ctx context.Context, id int) (string, error) {
			price, err := prices.Get(ctx, id, nil)
			return fmt.Sprintf("product %d costs %d", id, price), err
		},
	}))

	fmt.Println(must(pages.Get(ctx, 7, nil)))
	cents = 120
	check(prices.Delete(ctx, 7))
	fmt.Println(must(pages.Get(ctx, 7, nil)))
	// Output:
	// product 7 costs 100
	// product 7 costs 120
}

// The code that reads a table can tag whichever value it is being read for.
func ExampleTag() {
	ctx := context.Background()
	sellerName := func(ctx context.Context, id int) (string, error) {
		corral.Tag(ctx, fmt.Sprint("seller:", id))
		fmt.Println("reading seller", id)
		return "Acme", nil
	}
	offers := must(corral.New(corral.Options[int, string]{
		TTL:  time.Hour,
		Load: func(ctx context.Context, _ int) (string, error) { return sellerName(ctx, 3) },
	}))
	defer offers.Close()

	must(offers.Get(ctx, 42, nil))
	must(offers.Get(ctx, 42, nil))
	check(offers.DeleteTags(ctx, "seller:3"))
	must(offers.Get(ctx, 42, nil))
	// Output:
	// reading seller 3
	// reading seller 3
}

// Products are loaded in batches, yet deleting one price takes only its own product.
func ExamplePerKey() {
	ctx := context.Background()
	shop := must(corral.NewGroup(corral.GroupOptions{}))
	defer shop.Close()

	prices := must(corral.New(corral.Options[int, int]{
		Group: shop, Name: "prices", TTL: time.Hour,
		Load: func(_ context.Context, id int) (int, error) { return 100 * id, nil },
	}))
	products := must(corral.New(corral.Options[int, string]{
		Group: shop, Name: "products", TTL: time.Hour,
		LoadMany: func(ctx context.Context, ids []int) (map[int]string, error) {
			fmt.Println("loading", slices.Sorted(slices.Values(ids)))
			cents, err := prices.GetMany(corral.PerKey(ctx), ids, nil)
			labels := map[int]string{}
			for id, price := range cents {
				labels[id] = fmt.Sprintf("product %d costs %d", id, price)
			}
			return labels, err
		},
	}))

	must(products.GetMany(ctx, []int{1, 2, 3}, nil))
	check(prices.Delete(ctx, 2))
	must(products.GetMany(ctx, []int{1, 2, 3}, nil))
	// Output:
	// loading [1 2 3]
	// loading [2]
}
