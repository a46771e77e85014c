package operate

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"

	cborlib "github.com/fxamacker/cbor/v2"

	"github.com/corral/corral/internal/cbor"
)

// diagnosticOf returns a value of the default codec in CBOR's diagnostic notation, which reads much as JSON does. It
// returns "" for any other bytes.
func diagnosticOf(data []byte) string {
	item, isCBOR := bytes.CutPrefix(data, []byte(cbor.Prefix))
	if !isCBOR {
		return ""
	}
	count := max(len(item), 16) // the least limit that the library takes
	mode, err := cborlib.DiagOptions{
		ByteStringText: true, MaxNestedLevels: 3 * cbor.MaxDepth, MaxArrayElements: count, MaxMapPairs: count,
	}.DiagMode()
	if err != nil {
		return ""
	}
	text, err := mode.Diagnose(item)
	if err != nil {
		return ""
	}
	return escapes.ReplaceAllStringFunc(text, unescapeIfPrintable)
}

// escapes matches an escaped backslash, or a run of the escapes that the library writes for all that is not ASCII.
var escapes = regexp.MustCompile(`\\\\|(\\u[0-9a-f]{4})+`)

func unescapeIfPrintable(escaped string) string {
	var text string
	err := json.Unmarshal([]byte(`"`+escaped+`"`), &text)
	if err != nil || strings.ContainsFunc(text, func(r rune) bool { return r == '\\' || !strconv.IsPrint(r) }) {
		return escaped
	}
	return text
}
