package httprules

import (
	"net/http"
	"strings"
	"testing"
)

func TestARegularExpressionIsRefusedAsAName(t *testing.T) {
	for text, want := range map[string]string{ // the name, or a part of the error
		"utm_*": "utm_*", "ids[]": "ids[]", "$filter": "$filter", "connect.sid": "connect.sid",
		".AspNetCore.*": ".AspNetCore.*", `filter\.*`: "filter.*",

		"wp_.*": "write wp_* for a prefix", "_ga.*": "write _ga* for a prefix", ".*": "write * for a prefix",
		"^_ga": "regular", "_ga$": "regular", "_ga.+": "regular", "a|b": "regular", "a*b": "regular",
		"_[a-z]*": "regular", `a\.b`: "regular",
	} {
		name, err := ParseName(text, "")
		if name != want && (err == nil || want == text || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %q, %v", text, name, err)
		}
	}
}

func TestAPartitionByAFieldIsAmbiguousUnlessTheFieldComesOnce(t *testing.T) {
	for fields, want := range map[string]string{
		"X-Org: a":                            "X-Org: a",
		"X-Org:":                              "",
		"Other: a":                            "",
		"X-Org: a | X-Org: a":                 AmbiguousPartition,
		"X-Org: a | X_Org: b":                 AmbiguousPartition,
		"X_Org: b":                            AmbiguousPartition,
		"X-Org: a | Connection: close, x-org": AmbiguousPartition,
	} {
		if got := PartitionBy("x-org")(&http.Request{Header: header(fields)}); got != want {
			t.Errorf("%s: got %q", fields, got)
		}
	}
}
