package plan

import (
	"maps"
	"slices"

	"github.com/corral/corral/corralpg/internal/catalog"
	"github.com/corral/corral/corralpg/internal/session"
	"github.com/corral/corral/internal/engine"
	"github.com/corral/corral/internal/mutant"
	"github.com/corral/corral/internal/record"
)

// maxListed is how many values of a column one key may depend on by a query's own arguments. Each makes a hit slower.
const maxListed = 1000

// A Binding works out the sources of one run of a query. It stops wherever it needs the keys of rows that are joined.
type Binding struct {
	plan      *Plan
	arguments *session.Arguments
	batch     *engine.Batch // or nil

	done   int // how many scans have their sources
	chosen map[*Scan]*choice
	probed map[*Scan]map[*catalog.Column]values // nil for a probe that failed

	// Imprecise are the columns that it goes by, though the log lacks their old values.
	Imprecise []*catalog.Column
}

// A choice is the bound that a scan goes by in one run.
type choice struct {
	bound  *Bound
	values values
}

// values are a column's, under the key of the batch that they count for.
type values map[key][]string

// A key is one of the batch. The zero key is all of them.
type key struct {
	text  string
	isOne bool
}

func (v values) all() []string { return slices.Concat(slices.Collect(maps.Values(v))...) }

// Bind starts a binding. batch is nil outside corral.PerKey.
func (p *Plan) Bind(arguments *session.Arguments, batch *engine.Batch) *Binding {
	return &Binding{
		plan: p, arguments: arguments, batch: batch,
		chosen: map[*Scan]*choice{}, probed: map[*Scan]map[*catalog.Column]values{},
	}
}

// Advance adds sources to a read, until it has added all and returns nil. If it returns a probe, the loader must depend
// on the read before that is run, so that a change to what it finds takes the value. Then call Advance again.
func (b *Binding) Advance(read *engine.FeedRead) *Probe {
	for ; b.done < len(b.plan.Scans); b.done++ {
		s := b.plan.Scans[b.done]
		c, probe := b.choose(s)
		if probe != nil {
			return probe
		}
		b.chosen[s] = c
		b.add(read, s, c)
	}
	return nil
}

// choose returns neither if only the whole table will do.
func (b *Binding) choose(s *Scan) (*choice, *Probe) {
	for _, bound := range s.Bounds {
		found, probe := b.valuesOf(bound)
		if probe != nil {
			return nil, probe
		}
		if found != nil && areInput(bound.Column, found.all()) {
			return &choice{bound, found}, nil
		}
	}
	return nil, nil
}

func areInput(column *catalog.Column, texts []string) bool {
	for _, text := range texts {
		if _, ok := column.SourceOfInput(text); !ok {
			return false
		}
	}
	return true
}

func (b *Binding) add(read *engine.FeedRead, s *Scan, c *choice) {
	if c == nil {
		read.Sources = append(read.Sources, s.Table.Source())
		return
	}
	if c.bound.From != nil && mutant.Without(mutant.JoinedRows) {
		return
	}
	column := c.bound.Column
	if !column.HasOldValues {
		b.Imprecise = append(b.Imprecise, column)
	}
	read.Sources = append(read.Sources, column.Wildcard())
	if read.ByKey == nil {
		read.ByKey = map[string][]record.SourceName{}
	}
	for k, texts := range c.values {
		for _, text := range texts {
			source, _ := column.SourceOfInput(text)
			if k.isOne {
				read.ByKey[k.text] = append(read.ByKey[k.text], source)
			} else {
				read.Sources = append(read.Sources, source)
			}
		}
	}
}

// valuesOf returns neither if they cannot be known, or are too many.
func (b *Binding) valuesOf(bound *Bound) (values, *Probe) {
	if bound.From == nil {
		return b.listedValues(bound), nil
	}
	from := b.chosen[bound.From]
	if from == nil {
		return nil, nil
	}
	if from.bound.Column == bound.FromColumn {
		return from.values, nil
	}
	if len(from.values) == 0 {
		return values{}, nil
	}
	if found, isProbed := b.probed[bound.From]; isProbed {
		return found[bound.FromColumn], nil
	}
	return nil, b.newProbe(bound.From)
}

func (b *Binding) listedValues(bound *Bound) values {
	texts, ok := b.textsOf(bound)
	if !ok {
		return nil
	}
	isKey := map[string]bool{}
	if b.isOfKeys(bound, texts) {
		isKey = setOf(b.batch.Keys)
	}
	found := values{}
	for _, text := range texts {
		var k key
		if isKey[text] {
			k = key{text, true}
		}
		found[k] = append(found[k], text)
	}
	if len(found[key{}]) > maxListed {
		return nil
	}
	return found
}

// isOfKeys reports whether a bound is the query's only list that has every key, and no earlier query had another such
// list. In one of something else, such as categories, the values may have the keys' texts by chance.
func (b *Binding) isOfKeys(bound *Bound, texts []string) bool {
	if b.batch == nil || bound.isNoList() || !b.hasEveryKey(texts) {
		return false
	}
	hasRival := slices.ContainsFunc(b.plan.lists, func(other *Bound) bool {
		isSame := slices.EqualFunc(other.terms, bound.terms, func(a, b term) bool { return a.parameter == b.parameter })
		if isSame {
			return false
		}
		texts, ok := b.textsOf(other)
		return !ok || b.hasEveryKey(texts)
	})
	return !hasRival && b.batch.Claim(b.arguments.Identity(bound.terms[0].parameter-1))
}

func (b *Binding) hasEveryKey(texts []string) bool {
	has := setOf(texts)
	return !slices.ContainsFunc(b.batch.Keys, func(k string) bool { return !has[k] })
}

func setOf(texts []string) map[string]bool {
	set := make(map[string]bool, len(texts))
	for _, text := range texts {
		set[text] = true
	}
	return set
}

func (b *Binding) textsOf(bound *Bound) (all []string, ok bool) {
	for _, t := range bound.terms {
		texts, ok := []string{t.constant}, true
		if t.parameter > 0 {
			texts, ok = b.arguments.Texts(t.parameter-1, b.plan.parameterTypes[t.parameter-1], t.isArray)
		} else if t.isArray {
			texts, ok = session.Elements([]byte(t.constant))
		}
		if !ok {
			return nil, false
		}
		all = append(all, texts...)
	}
	return all, true
}
