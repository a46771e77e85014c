package main

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestVersionNamesTheBuild(t *testing.T) {
	got := runCorral(t, "--version")
	if got.code != 0 || !regexp.MustCompile(`^corral \S+ go\S+ \w+/\w+\n$`).MatchString(got.stdout) {
		t.Errorf("got %+v", got)
	}
}

func TestNoArgumentsPrintsHelp(t *testing.T) {
	if got := runCorral(t); got.code != 0 || !strings.HasPrefix(got.stdout, "Usage: corral") {
		t.Errorf("got %+v", got)
	}
}

func TestFlagsComeFromTheEnvironmentUnlessGiven(t *testing.T) {
	var grammar struct {
		Try struct {
			LoadTime time.Duration `default:"1s"`
			Name     string        `required:""`
			Nodes    int
		} `cmd:""`
	}
	t.Setenv("CORRAL_TRY_LOAD_TIME", "2s")
	t.Setenv("CORRAL_TRY_NAME", "products")
	t.Setenv("CORRAL_TRY_NODES", "3")
	if _, err := newParser(t.Context(), &grammar).Parse([]string{"try", "--nodes=4"}); err != nil {
		t.Fatal(err)
	}
	if got := grammar.Try; got.LoadTime != 2*time.Second || got.Name != "products" || got.Nodes != 4 {
		t.Errorf("got %+v", got)
	}
}

func TestUsageErrorsHidePasswords(t *testing.T) {
	for _, url := range []string{
		"redis://:hunter2@127.0.0.1",
		"redis://hunter2@127.0.0.1",
		`redis://ann:a "b"@/%hunter2@127.0.0.1`,
		"postgres://127.0.0.1/db?password=hunter2&sslmode=disable",
	} {
		got := runCorral(t, url)
		got.wantFailure(t, "127.0.0.1")
		if strings.Contains(got.stderr, "hunter2") {
			t.Errorf("the password is in %q", got.stderr)
		}
	}
}
