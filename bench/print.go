package main

import (
	"fmt"
	"io"
	"math"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/load"
)

func printTable(out io.Writer, title string, header []string, lines [][]string) {
	row := func(cells []string) (r table.Row) {
		for _, cell := range cells {
			r = append(r, cell)
		}
		return r
	}
	t := table.NewWriter()
	t.AppendHeader(row(header))
	for _, line := range lines {
		t.AppendRow(row(line))
	}
	fmt.Fprintf(out, "\n### %s\n\n%s\n", title, t.RenderMarkdown())
}

// printMachine says what the figures were measured on, and how busy it was beforehand.
func printMachine(tb testing.TB, p plan, out io.Writer) {
	cpus, err := cpu.Info()
	must(tb, err)
	busy, err := load.Avg()
	must(tb, err)
	fmt.Fprintf(out, "- Machine: %s, %d cores, %s/%s; load average %.1f at the start\n",
		cpus[0].ModelName, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, busy.Load1)
	fmt.Fprintf(out, "- Rounds: %d of %v\n", p.rounds, p.length)
	fmt.Fprintf(out, "- Programs: %s\n", strings.Join(programVersions(), ", "))
	fmt.Fprintf(out, "- Libraries: %s\n", strings.Join(libraryVersions(), ", "))
}

func programVersions() []string {
	versions := []string{runtime.Version()}
	for _, program := range [][2]string{{"redis-server", "-v"}, {"varnishd", "-V"}, {"nginx", "-v"}} {
		text, _ := exec.Command(program[0], program[1]).CombinedOutput() // a row that needs it says if it is missing
		if number := versionNumber.Find(text); number != nil {
			versions = append(versions, program[0]+" "+string(number))
		}
	}
	return versions
}

var versionNumber = regexp.MustCompile(`\d+\.\d+\.\d+`)

func libraryVersions() (versions []string) {
	peers := regexp.MustCompile(`(go-redis/cache|go-redis|rueidis|rueidisaside|sturdyc|otter|x/sync)(/v\d+)?$`)
	info, _ := debug.ReadBuildInfo()
	for _, module := range info.Deps {
		if match := peers.FindStringSubmatch(module.Path); match != nil {
			versions = append(versions, match[1]+" "+module.Version)
		}
	}
	return versions
}

func nanoseconds(ns float64) string {
	number, prefix := humanize.ComputeSI(rounded(ns) / 1e9)
	return fmt.Sprintf("%.3g %ss", number, prefix)
}

func inBytes(n float64) string { return fmt.Sprintf("%.0f B", n) }

func commas[N int | int64 | float64](n N) string {
	return humanize.Comma(int64(math.Round(float64(n))))
}

func countOf[N int | int64](n N, noun string) string {
	return commas(n) + " " + english.PluralWord(int(n), noun, "")
}

// rounded keeps three significant digits.
func rounded(x float64) float64 {
	x, _ = strconv.ParseFloat(fmt.Sprintf("%.3g", x), 64)
	return x
}
