// Corral rehearses cache stampedes, finds them in an access log, shields an HTTP service from them, and looks inside a
// running cache.
//
// Run "corral --help" for its commands.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
)

// cli is the command line. Each command is a struct of flags with a method Run(context.Context) error, whose context
// ends on SIGINT or SIGTERM.
type cli struct {
	Drill  drillCmd  `cmd:"" help:"Watch a stampede happen, and be stopped."`
	Replay replayCmd `cmd:"" help:"Find the stampedes in your own access log."`
	Proxy  proxyCmd  `cmd:"" help:"Cache an HTTP service, with one request to it per fleet."`

	Inspect inspectCmd `cmd:"" help:"Show what a running cache holds under some keys, or the state of a fleet limiter."`
	Delete  deleteCmd  `cmd:"" help:"Delete values from a running cache, so that they are never served again."`
	Expire  expireCmd  `cmd:"" help:"Make values of a running cache stale, so that they are refreshed."`
	Disable disableCmd `cmd:"" help:"Turn a running cache off for a time, so that every read goes to the origin."`
	Enable  enableCmd  `cmd:"" help:"Turn a cache on again before that time is up."`

	PG pgCmd `cmd:"" name:"pg" help:"Have PostgreSQL invalidate a group's values: set that up, check on it, or remove it."`

	Version kong.VersionFlag `help:"Say which build this is."`
}

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process without waiting for it to clean up

	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := newParser(ctx, new(cli)).Parse(args)
	if err != nil {
		fail(exitUsage, err)
	}
	if err := command.Run(); err != nil {
		fail(exitFailure, err)
	}
}

func newParser(ctx context.Context, grammar any) *kong.Kong {
	return kong.Must(grammar,
		kong.Name("corral"),
		kong.Description("Corral keeps a cache miss from becoming an outage."),
		kong.Vars{"version": version()},
		kong.BindFor(ctx),
		kong.PostBuild(nameEnvars),
		kong.ConfigureHelp(kong.HelpOptions{NoExpandSubcommands: true, WrapUpperBound: 120}),
	)
}

// nameEnvars gives every flag of every command the variable CORRAL_<COMMAND>_<FLAG>.
func nameEnvars(parser *kong.Kong) error {
	for _, command := range parser.Model.Children {
		for _, flag := range command.Flags {
			name := strings.ToUpper(strings.ReplaceAll("corral_"+command.Name+"_"+flag.Name, "-", "_"))
			flag.Envs = []string{name}
			flag.Tag.Envs = flag.Envs
		}
	}
	return nil
}

// version is what the Go toolchain stamped from version control: a tag, or else the commit's time and hash.
func version() string {
	stamp := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		stamp = info.Main.Version
	}
	return fmt.Sprintf("corral %s %s %s/%s", stamp, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func fail(code int, err error) {
	printLine(err.Error())
	os.Exit(code)
}

// printLine writes a message to standard error, on one line and without passwords.
func printLine(message string) {
	message = hidePasswords(message, append(os.Environ(), os.Args...))
	fmt.Fprintln(os.Stderr, "corral:", lineBreak.ReplaceAllString(message, " "))
}

var (
	lineBreak = regexp.MustCompile(`\s*[\r\n]\s*`)

	// These match text rather than parse it, since a mistyped URL is the one that gets quoted in an error.
	userinfo        = regexp.MustCompile(`(?s)://.+@`)
	passwordInQuery = regexp.MustCompile(`(?i)password(=[^&]+)`)
)

// hidePasswords removes from message the credentials of each URL among inputs, be it as typed or as quoted by %q.
// Parsers repeat what they could not read, whichever flag it was given to.
func hidePasswords(message string, inputs []string) string {
	hide := func(secret, mask string) {
		quoted := strconv.Quote(secret)
		message = strings.NewReplacer(secret, mask, quoted[1:len(quoted)-1], mask).Replace(message)
	}
	for _, input := range inputs {
		if match := userinfo.FindString(input); match != "" {
			hide(match, "://xxxxx@")
		}
		for _, match := range passwordInQuery.FindAllStringSubmatch(input, -1) {
			hide(match[1], "=xxxxx")
		}
	}
	return message
}
