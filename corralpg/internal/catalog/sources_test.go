package catalog

import "testing"

// Stored values have these names, so a later release must use the same.
func TestSourcesKeepTheirNames(t *testing.T) {
	column := func(class Class) *Column { return &Column{Name: "public.users.c", Class: class} }
	ofInput := func(class Class, input string) string {
		source, _ := column(class).SourceOfInput(input)
		return string(source)
	}
	for want, got := range map[string]string{
		"f:public.users":                                        string((&Table{Name: "public.users"}).Source()),
		"f:public.users.c=*":                                    string(column(Integer).Wildcard()),
		"f:public.users.c=-7":                                   ofInput(Integer, "-007"),
		"f:public.users.c=~08168cd80dfd534a":                    ofInput(Text, "a@example.com"),
		"f:public.users.c=abcdef00-0000-0000-0000-000000000001": ofInput(UUID, "ABCDEF00000000000000000000000001"),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
