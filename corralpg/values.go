package corralpg

import (
	"database/sql/driver"
	"reflect"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/corralpg/internal/session"
)

// textOf returns a value as pgx would send it to such a column. It reports false for NULL, and if pgx would refuse it.
func textOf(value any, class catalog.Class) (text string, ok bool) {
	types := session.TypeMaps.Get().(*pgtype.Map)
	defer session.TypeMaps.Put(types)
	encoded, err := types.Encode(class.Type(), pgtype.TextFormatCode, value, []byte{})
	return string(encoded), err == nil && encoded != nil
}

// flatten replaces each slice by its elements, unless it is one value to the database.
func flatten(values []any) []any {
	flat := make([]any, 0, len(values))
	for _, value := range values {
		v := reflect.ValueOf(value)
		_, isValuer := value.(driver.Valuer)
		if v.Kind() != reflect.Slice || v.Type().Elem().Kind() == reflect.Uint8 || isValuer {
			flat = append(flat, value)
			continue
		}
		for i := range v.Len() {
			flat = append(flat, v.Index(i).Interface())
		}
	}
	return flat
}
