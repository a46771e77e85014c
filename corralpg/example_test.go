package corralpg_test

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral"
	"github.com/corral/corral/corralpg"
)

// This needs a database that "corral pg setup --group shop --apply" has prepared.
func Example() {
	ctx := context.Background()
	url := os.Getenv("DATABASE_URL")
	shop, err := corral.NewGroup(corral.GroupOptions{Name: "shop"}) // with a Store, for more than one process
	if err != nil {
		log.Panic(err)
	}
	defer shop.Close()
	feed, err := corralpg.New(corralpg.Options{Group: shop, URL: url})
	if err != nil {
		log.Panic(err)
	}
	defer feed.Close()

	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		log.Panic(err)
	}
	config.ConnConfig.Tracer = feed.Tracer()
	db, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		log.Panic(err)
	}
	defer db.Close()

	prices, err := corral.New(corral.Options[int64, int]{
		Group: shop, Name: "prices", TTL: time.Hour, NotFound: pgx.ErrNoRows,
		Load: func(ctx context.Context, id int64) (cents int, err error) {
			err = db.QueryRow(ctx, "select cents from products where id = $1", id).Scan(&cents)
			return cents, err
		},
	})
	if err != nil {
		log.Panic(err)
	}

	// Any writer will do, and none calls Delete. Sync is only for one that reads its own write at once.
	if _, err := db.Exec(ctx, "update products set cents = 499 where id = 1"); err != nil {
		log.Panic(err)
	}
	wait, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if err := feed.Sync(wait); err != nil {
		log.Print(err)
	}
	log.Print(prices.Get(ctx, 1, nil))
}
