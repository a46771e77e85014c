package protocol_test

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/rig"
)

const ms = time.Millisecond

func TestMain(m *testing.M) { rig.Main(m) }
