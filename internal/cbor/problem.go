package cbor

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// maxSteps is how many steps of a path an error shows, at each end.
const maxSteps = 8

// A problem says where a value cannot be stored or read, and why. It has none of the value's data.
type problem struct {
	steps []string // innermost first, such as ".Name" and "[]"
	why   string

	cycle    bool
	tooLarge bool
}

// at adds the step that led to the problem.
func (p *problem) at(step string) *problem {
	p.steps = append(p.steps, step)
	return p
}

func (p *problem) pathFrom(root reflect.Type) string {
	steps := slices.Clone(p.steps)
	slices.Reverse(steps)
	if len(steps) > 2*maxSteps {
		steps = slices.Replace(steps, maxSteps, len(steps)-maxSteps, " ... ")
	}
	name := root.String()
	if root.Kind() == reflect.Pointer && len(steps) > 0 {
		name = root.Elem().String()
	}
	return name + strings.Join(steps, "")
}

func (p *problem) cannotBeStored(root reflect.Type) error {
	const remedy = `; tag the field corral:"-" to leave it out, or choose a Codec such as corral.JSON`
	err := fmt.Errorf("%s cannot be stored: %s", p.pathFrom(root), p.why)
	if slices.ContainsFunc(p.steps, func(step string) bool { return strings.HasPrefix(step, ".") }) {
		return fmt.Errorf("%w%s", err, remedy)
	}
	return err
}
