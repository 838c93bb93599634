package cpu

import (
	"fmt"
	"slices"
	"strings"
)

// choice is an instruction set that STOIC_CPU can name.
type choice struct {
	name    string
	isa     *isa
	present bool // in this processor
	// optIn marks one that is not the default, since it may be the slower.
	optIn bool
}

// choices lists this build's instruction sets, best first.
func choices() []choice {
	return append(assemblyChoices(), choice{name: "portable", isa: &portable, present: true})
}

// choose returns the instruction set of that name, or with none the default.
func choose(from []choice, name string) (*isa, error) {
	var present []string
	for _, c := range from {
		if !c.present {
			continue
		}
		if strings.EqualFold(name, c.name) || name == "" && !c.optIn {
			return c.isa, nil
		}
		present = append(present, c.name)
	}
	problem := "is not an instruction set of this build"
	if slices.ContainsFunc(from, func(c choice) bool { return strings.EqualFold(name, c.name) }) {
		problem = "needs instructions that this processor lacks"
	}
	return nil, fmt.Errorf("STOIC_CPU=%q %s; unset it, or use one of: %s", name, problem, strings.Join(present, ", "))
}
