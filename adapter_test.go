package corral

import (
	"errors"
	"log/slog"
	"reflect"
	"testing"

	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/store/memstore"
)

// Settings is filled in by position, so two fields of one type could change places unseen. Each field is therefore set
// alone, and no other may get its value.
func TestEverySettingGetsTheOptionOfItsName(t *testing.T) {
	samples := []any{"text", true, 7, errors.New("missing"), memstore.New(), slog.New(slog.DiscardHandler)}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[engine.Settings]()) {
		t.Run(field.Name, func(t *testing.T) {
			o := Options[string, string]{Observer: &Observer{}}
			option := reflect.ValueOf(&o).Elem().FieldByName(field.Name)
			for _, sample := range samples {
				if value := reflect.ValueOf(sample); option.IsZero() && value.CanConvert(option.Type()) {
					option.Set(value.Convert(option.Type()))
				}
			}
			if option.IsZero() {
				t.Fatalf("there is no sample of %v", option.Type())
			}

			var want engine.Settings
			reflect.ValueOf(&want).Elem().FieldByName(field.Name).Set(option)
			if got := o.config().Settings; got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}
