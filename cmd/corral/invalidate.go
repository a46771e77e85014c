package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/alecthomas/kong"

	"github.com/corral/corral/cmd/corral/internal/operate"
	"github.com/corral/corral/cmd/corral/internal/storeurl"
	"github.com/corral/corral/internal/protocol"
)

const invalidateHelp = "Running nodes hear of it as they do of the library's own call. A key or tag that is not " +
	"found is invalidated all the same, in case a node holds a copy, and the exit status is 1. " +
	"In a group, the values that were built from it go too, and tags reach every member.\n\n" +
	"For a proxy or an httpcache, give a URL, without the parameters that the cache drops. It is purged under either " +
	"scheme, in every variant, partition and forwarded form.\n\n" + keyHelp

// targetFlags say what to invalidate.
type targetFlags struct {
	fleetFlags
	Tag  tagList  `placeholder:"TAG..." help:"Every value that has one of these tags, in place of keys."`
	Keys []string `arg:"" optional:"" name:"key" help:"The keys or URLs, in every version."`
}

// A tagList takes each word up to the next flag. It does not split on commas, which a tag may have.
type tagList []string

func (l *tagList) Decode(ctx *kong.DecodeContext) error {
	for first := true; first || ctx.Scan.Peek().IsValue(); first = false {
		token, err := ctx.Scan.PopValue("tag")
		if err != nil {
			return err
		}
		*l = append(*l, token.String())
	}
	return nil
}

func (f *targetFlags) invalidate(ctx context.Context, done string, byKey, byTag protocol.Op) error {
	return f.withFleet(ctx, storeurl.Open, f.Keys, func(fleet *operate.Fleet) error {
		noun, invalidate, op, targets := "key", fleet.Keys, byKey, f.Keys
		if len(f.Tag) > 0 {
			noun, invalidate, op, targets = "tag", fleet.Tags, byTag, f.Tag
		}
		found, err := invalidate(ctx, op, targets)
		for _, text := range found {
			fmt.Println(done, noun, text)
		}
		return err
	})
}

type deleteCmd struct {
	targetFlags
	All bool `help:"Every value of the cache, or without --name of the group. All its hot keys are then loaded at once."`
}

func (*deleteCmd) Help() string { return invalidateHelp }

func (c *deleteCmd) Validate() error {
	if byKey, byTag := len(c.Keys) > 0, len(c.Tag) > 0; byKey && byTag || c.All == (byKey || byTag) {
		return errors.New("give exactly one of: keys, --tag, --all")
	}
	return nil
}

func (c *deleteCmd) Run(ctx context.Context) error {
	if !c.All {
		return c.invalidate(ctx, "deleted", protocol.Delete, protocol.DeleteTags)
	}
	return c.withFleet(ctx, storeurl.Open, nil, func(fleet *operate.Fleet) error {
		if err := fleet.Clear(ctx); err != nil {
			return err
		}
		fmt.Printf("deleted every value of %v; nodes notice within a second\n", c.target())
		return nil
	})
}

type expireCmd struct{ targetFlags }

func (*expireCmd) Help() string { return invalidateHelp }

func (c *expireCmd) Validate() error {
	if (len(c.Keys) > 0) == (len(c.Tag) > 0) {
		return errors.New("give exactly one of: keys, --tag")
	}
	return nil
}

func (c *expireCmd) Run(ctx context.Context) error {
	return c.invalidate(ctx, "expired", protocol.Expire, protocol.ExpireTags)
}
