package storetest_test

import (
	"testing"

	"github.com/corral/corral/store"
	"github.com/corral/corral/store/memstore"
	"github.com/corral/corral/store/storetest"
)

func TestMemstoreKeepsTheContract(t *testing.T) {
	s := memstore.New()
	storetest.Run(t, storetest.Config{Open: func(*testing.T) store.Store { return s }, Pushes: true})
}
